"""The generated pages say what the source says. The suite's fields have their own test."""

import pytest

from tests.docs.generate import WHOLE_PAGES


@pytest.mark.parametrize("source", WHOLE_PAGES, ids=lambda source: source.PAGE.name)
def test_the_page_is_up_to_date(source):
    assert source.PAGE.read_text() == source.text(), "Run `make docs`."
