"""`notify` as it is written, and as it is stored."""

import pytest
import yaml
from jsonschema import Draft202012Validator

from tests.alerts.services import HOOK, SECRET, SLACK_TOKEN
from tests.docs.manual import blocks
from tpuflow.core.errors import BadInput
from tpuflow.provider.saved_tests import SavedTest
from tpuflow.suites import load_suite, routes
from tpuflow.suites.routes import Route
from tpuflow.suites.salvage import salvage_notify
from tpuflow.suites.schema import suite_schema
from tpuflow.suites.spec import Suite

HEAD = """name: s
owner: platform
defaults: {run: 'true', tpu: {accelerator: v6e-1, zones: us-east5-b}}
tests: [{name: a}, {name: b, owner: inference}]
"""
ALL = """notify:
  - a@example.com
  - {email: b@example.com, owner: platform}
  - slack: chat
    channel: '#tpu'  # Not c@example.com.
  - {webhook: pager, owner: inference}
  - {github: acme/tpu, connection: bot}
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "s.yaml").write_text(HEAD + text)
        return load_suite(tmp_path / "s.yaml")

    return load


def test_addresses_stay_text_and_one_entry_stands_for_a_list(load):
    assert load("notify: a@example.com").notify == ("a@example.com",)
    assert load("notify: {slack: chat}").notify == (Route(slack="chat"),)
    assert list(map(str, load(ALL).notify)) == [
        "a@example.com",
        "email b@example.com for platform",
        "slack chat #tpu",
        "webhook pager for inference",
        "github acme/tpu",
    ]


def test_the_manuals_examples_load_and_fit_the_schema(load):
    editor = Draft202012Validator(suite_schema())
    for example in [ALL, *blocks("docs/reference/alerts.md", "yaml")]:
        assert load(example).notify
        editor.validate(yaml.safe_load(HEAD + example))


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{slack: c, owner: inferance}", "[1].owner: no test has the owner 'inferance'. Did you"),
        ("{slack: c, owner: ml}", "Choose from inference, platform."),
        ("{slack: c, owner: }", "[1].owner: has no value"),
        ("{slak: c}", "Did you mean 'slack'?"),
        ("{slack:c}", "Did you mean `slack: c`?"),
        ("slack:c", "Did you mean {slack: c}?"),
        ("{owner: platform}", "needs one of `email`"),
        ("{slack: c, webhook: d}", "an entry of its own"),
        ("{slack: '#tpu'}", "channel: '#name'"),
        ("{webhook: c, channel: x}", "only goes with `slack`"),
        ("{slack: c, connection: x}", "only goes with `github`"),
        ("{github: 'https://github.com/acme/tpu.git'}", "Did you mean 'acme/tpu'?"),
        ("{github: acme/..}", "OWNER/REPO"),
        ("{email: team}", "is not one e-mail address"),
        ("[a@example.com]", "must be an e-mail address, or a map"),
    ],
)
def test_a_mistake_is_refused_with_its_line(load, entry, cause):
    with pytest.raises(BadInput, match=r"s\.yaml:7: notify\[1\]") as refusal:
        load(f"notify:\n  - a@example.com\n  - {entry}\n")
    assert cause in str(refusal.value)


def test_a_channel_that_yaml_takes_for_a_comment_is_refused(load):
    with pytest.raises(BadInput, match=r":7: notify\[0\]\.channel: .* # starts a comment"):
        load("notify:\n  - slack: chat\n    channel: #tpu\n")


@pytest.mark.parametrize(
    "entry",
    [
        f"https://chat.example/services/{HOOK}",
        f"{{slack: 'https://chat.example/{HOOK}'}}",
        f"{{slack:https://chat.example/{HOOK}}}",
        f"{{slack: {SLACK_TOKEN}}}",
        f"{{slack: c, channel: {SLACK_TOKEN}}}",
        f"{{slack: c, token: {SLACK_TOKEN}}}",
        f"{{github: a/b, connection: ghp_{SECRET}{SECRET}}}",
        f"{{github: 'https://me:{SECRET}@git.example/a'}}",
        f"{{github: 'https://chat.example/{HOOK}'}}",
    ],
)
def test_a_pasted_secret_is_refused_and_not_repeated(load, entry):
    with pytest.raises(BadInput) as refusal:
        load(f"notify: [{entry}]")
    assert SECRET not in str(refusal.value)


def test_stored_entries_of_earlier_and_later_releases_open(load):
    suite = load(ALL)
    assert Suite.from_stored(suite.model_dump(mode="json", exclude_unset=True)) == suite
    stored = routes.to_stored(suite.notify)
    assert (stored[0], routes.from_stored(stored)) == ("a@example.com", list(suite.notify))
    saved = SavedTest(dag="s", name="a", spec=suite.tests[0], notify=suite.notify)
    fields = saved.model_dump(mode="json", exclude_unset=True)
    assert SavedTest.model_validate(fields).notify == suite.notify
    later = SavedTest.model_validate(fields | {"notify": ["a@example.com", {"pager": "x"}]})
    assert list(map(str, later.notify)) == ["a@example.com", "an unknown route"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (
            ALL,
            "a@example.com, email b@example.com, slack chat #tpu, webhook pager, github acme/tpu",
        ),
        ("notify: [\n  {slack: chat},\n  {webhook: 'http://a:b@c.example'},\n]\n", "slack chat"),
        (
            "notify: [a@example.com, {slack: chat, owner: b@example.com}\n",
            "slack chat, a@example.com",
        ),
        ("notify:\n  - slack: chat\n owner: b@example.com\n", "slack chat"),
    ],
)
def test_a_file_that_is_no_longer_yaml_still_has_its_routes(text, found):
    assert ", ".join(map(str, salvage_notify(f"{text}{HEAD}{{["))) == found
