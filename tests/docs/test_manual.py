"""The manual says nothing that the code has stopped saying."""

import re
import shlex

import pytest
import typer.main

from tests.docs.manual import PAGES, blocks
from tests.support.programs import ROOT
from tpuflow.cli import app
from tpuflow.settings import Settings

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if str(page.relative_to(ROOT)) not in readme] == []


@each_page
def test_commands_and_their_options_exist(page):
    shell = "\n".join(blocks(page, "sh", "bash", "console")).replace("\\\n", " ")
    for line in re.findall(r"^(?:\$ )?tpuflow (.*)", shell, re.M):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while words and hasattr(command, "commands") and words[0] != "--help":
            command = command.commands[words.pop(0)]
        known = {name for p in command.params for name in [*p.opts, *p.secondary_opts]} | {"--help"}
        ours = words[: words.index("--")] if "--" in words else words
        assert {word.partition("=")[0] for word in ours if word.startswith("--")} <= known, line


def test_every_setting_is_described():
    text = (ROOT / "docs/reference/settings.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", text, re.M)) == set(Settings.model_fields)


def test_every_message_in_troubleshooting_is_one_that_the_code_has():
    source = "\n".join(path.read_text() for path in (ROOT / "plugins").rglob("*.py"))
    messages = re.findall(r"^\| `(.+?)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    assert messages
    assert [message for message in messages if message not in source] == []


def test_the_guides_and_concepts_can_be_read_in_an_hour():
    pages = [page for page in PAGES if page.parent.name == "guides" or page.stem == "concepts"]
    assert 0 < sum(len(page.read_text().split()) for page in pages) < 12_000
