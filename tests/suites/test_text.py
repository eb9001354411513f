import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tpuflow.core.text import decode


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), max_size=8))
@example("€")
@example("Ã©")
@example("\x1b[0m")
@example("+AGE-")
@example("ID3,value")
@example("# coding: cp1252\né")
@example("a" * 300_000 + "é")
def test_utf8_is_never_misread_however_short(text):
    assert decode(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["unit: µs\n", "n;é\n1\xa0234,5\n", "# “a” … 5 €\n", "# café"])
def test_what_windows_saves_reads_the_same(text, encoding):
    assert decode(text.replace("\n", "\r\n").encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("comment", ["", "café", "夜間のテストを毎日実行します" * 3])
def test_utf16_needs_no_byte_order_mark(comment, encoding):
    text = f"# {comment}\nQR_NAME=a\nZONE=us-east5-b\nACCEL_TYPE=v6e-8\n"
    assert decode(text.encode(encoding)) == text


def test_a_stray_byte_is_refused_or_replaced_as_asked():
    with pytest.raises(UnicodeDecodeError):
        decode(b"a\x81b\n")
    assert decode(b"a\x81b\n", errors="replace") == "a\ufffdb\n"
