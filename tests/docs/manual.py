"""The manual's pages, and the examples in them."""

import re

from tests.support.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)
    return [code for language, code in found if language in languages]


def commands(page, starting):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return "\n".join(line for line in lines if line.startswith(starting))
