"""Rewrites the manual's generated pages. `make docs` runs it."""

from tests.docs import commands_reference, settings_reference
from tests.support.programs import ROOT
from tpuflow.suites import schema

#: Each has a `PAGE`, and a `text()` that is the whole of it.
WHOLE_PAGES = (commands_reference, settings_reference)


def main():
    schema.write(ROOT / "docs")
    for source in WHOLE_PAGES:
        source.PAGE.write_text(source.text())


if __name__ == "__main__":
    main()
