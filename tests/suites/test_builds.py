"""The fields `source`, `confirm` and `bisect`."""

from pathlib import Path

import jsonschema
import pytest

from tpuflow.core.builds import Source
from tpuflow.core.errors import BadInput
from tpuflow.core.secrets import Secret
from tpuflow.suites import make_test
from tpuflow.suites.changes import Changes
from tpuflow.suites.overrides import Overrides, with_overlay
from tpuflow.suites.schema import suite_schema

APP, FORK = "https://git.example/org/app.git", "https://other.example/me/fork"
PRIVATE = f"{{git: '{APP}', ref: main, token: 'env:READER', username: bot}}"


@pytest.fixture
def over(load):
    """Loads tests over a source in `defaults`."""

    def over(source, *tests):
        defaults = f"{{tpu: {{accelerator: v6e-8, zones: us-east5-b}}, run: x, source: {source}}}"
        return load(f"name: demo\ndefaults: {defaults}\ntests: [{', '.join(tests)}]").tests

    return over


def changed(test, *assignments):
    return Changes.parse(assignments).apply(test)


def test_a_path_is_relative_to_the_suite_and_need_not_exist_yet(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    expected = {"../app": f"{tmp_path.parent}/app", ".": str(tmp_path), "~/app": "/home/ada/app"}
    kept = [APP, "git@host:org/app", "ssh://git@host:22/app", "git://host/app", "file:///srv/app"]
    for written, git in (expected | {url: url for url in kept}).items():
        (test,) = load(f"- {{name: a, source: '{written}'}}").tests
        assert test.source.git == changed(test, "timeout=5m").source.git == git


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("https://me:hunter2@host/app", "source.git: has a user name, password or token"),
        ("https://hunter2@host/app", "source.git: has a user name, password or token"),
        ("https://me:hunter2/x@host/app", "source.git: is not a repository's URL"),
        ("ssh://me:hunter2@host/app", "source.git: has a user name, password or token"),
        ("me:hunter2@host:app", "source.git: has a user name, password or token"),
        ("https://host/app?token=hunter2", "source.git: is not a repository's URL"),
        ("git+https://hunter2@host/app", "source.git: is not a repository's URL"),
        ("https:/host/app", "source.git: is not a repository's URL"),
        ("ssh://-oOption/app", "source.git: is not a repository's URL"),
        ("--upload-pack=x", "source.git: starts with '-'"),
        ("ext::sh -c x", "source.git: names one of git's remote helpers"),
        ("''", "source.git: must be a repository's URL or path"),
        ("~nobody-at-all/app", "source.git: starts with '~'"),
        ("{ref: main}", "source.git: is required"),
        ("ref:main", "source: needs a space after `ref:`"),
        ("{git: ., ref: '-x'}", "source.ref: '-x' is not a branch"),
        ("{git: ., token: 'env:T'}", "source.token: only works with an https:// URL"),
        ("{git: 'git@host:app', token: 'env:T'}", "source.token: only works with"),
        (f"{{git: '{APP}', token: hunter2}}", "source.token: a secret is a reference"),
        (f"{{git: '{APP}', token:hunter2}}", "source.token: is not a known field"),
        (f"{{git: '{APP}', username: 'me:hunter2'}}", "source.username: must be a user's name"),
        ("{git:https://hunter2@host/app}", "source.git:https://***@host/app: is not a known"),
    ],
)
def test_a_wrong_source_is_refused_by_line_and_no_secret_is_shown(refusal, source, error):
    message = refusal(f"- name: a\n  source: {source}")
    assert message.startswith(f"7: {error}")
    assert "hunter2" not in message


def test_a_stored_source_opens_whatever_the_checks_have_become():
    assert Source.from_stored({"git": "", "token": {"env": "T"}, "username": ""}).git == ""


@pytest.mark.parametrize(
    ("field", "error"),
    [
        ("files: [src/]", "7: files[0]: would be ./src"),
        ("env: {TPUFLOW_COMMIT: x}", "7: env.TPUFLOW_COMMIT: is set by tpuflow"),
        ("secrets: {TPUFLOW_COMMIT: 'env:X'}", "7: secrets.TPUFLOW_COMMIT: is set by tpuflow"),
    ],
)
def test_what_a_checkout_replaces_is_refused_only_beside_one(load, refusal, tmp_path, field, error):
    (tmp_path / "src").mkdir()
    assert load(f"- name: a\n  {field}")
    assert refusal(f"- name: a\n  {field}\n  source: .").startswith(error)


def test_bisect_needs_confirm_and_builds(load, refusal):
    assert "has no `confirm`" in refusal("- {name: a, source: ., bisect: true}")
    assert refusal("- name: a\n  confirm: true\n  bisect: 20").startswith("8: bisect: searches")
    for builds in ("source: .", "image: python", "vllm: {model: a/b}"):
        assert load(f"- {{name: a, confirm: true, bisect: true, {builds}}}")


def test_the_short_form_merges_as_the_map_does(over):
    (test,) = over(f"'{APP}'", "{name: a, source: {ref: dev}}")
    assert (test.source.git, test.source.ref) == (APP, "dev")
    (test,) = over("{ref: dev, token: 'env:READER'}", f"{{name: a, source: '{APP}'}}")
    assert test.source == Source(git=APP, ref="dev", token="env:READER")
    tests = over(f"'{APP}'", "{name: a, matrix: {source.ref: [main, v1]}}", "{name: b, source: ~}")
    assert [test.name for test in tests] == ["a-ref-main", "a-ref-v1", "b"]
    assert [test.source and test.source.ref for test in tests] == ["main", "v1", None]


def test_another_repository_inherits_no_token(over):
    same, fork = over(PRIVATE, f"{{name: a, matrix: {{source: ['{APP[:-4]}', '{FORK}']}}}}")
    assert (same.name, same.source.token, same.source.username) == (
        "a-app",
        Secret(env="READER"),
        "bot",
    )
    assert (fork.name, fork.source) == ("a-fork", Source(git=FORK, ref="main"))
    assert changed(same, f"source.git={FORK}").source == fork.source
    assert with_overlay(same, {"source": FORK})[0].source == fork.source


def test_a_token_given_with_its_repository_stays_in_any_order(over):
    row = f"{{source.token: {{variable: key}}, source.git: '{FORK}'}}"
    own, other, fork = over(
        PRIVATE,
        "{name: a}",
        "{name: b, source: {token: {variable: key}}}",
        f"{{name: c, matrix: [{row}]}}",
    )
    by_set = changed(own, "source.token=variable:key", f"source={FORK}")
    assert {test.source.token for test in (other, fork, by_set)} == {Secret(variable="key")}


@pytest.mark.parametrize("ref", ["1234567", "0123456", "1e10", "1.10", "no"])
def test_a_ref_stays_text(over, ref):
    tests = over(
        PRIVATE,
        f"{{name: a, source: {{ref: {ref}}}}}",
        f"{{name: b, matrix: {{source.ref: [{ref}]}}}}",
    )
    by_set = changed(over(PRIVATE, "{name: a}")[0], f"source.ref={ref}")
    assert {test.source.ref for test in (*tests, by_set)} == {ref}
    assert by_set.source.token == Secret(env="READER")


@pytest.mark.parametrize(
    ("text", "value"), [("true", True), ("Yes", True), ("off", False), ("false", False), ("8", 8)]
)
def test_a_flag_or_a_number_reads_the_same_everywhere(over, text, value):
    plain, *tests = over(
        ".",
        "{name: a}",
        f"{{name: b, confirm: {text}, bisect: {text}}}",
        f"{{name: c, matrix: {{confirm: [{text}], bisect: [{text}]}}}}",
    )
    tests.append(changed(plain, f"bisect={text}", f"confirm={text}"))
    tests += [Overrides(keep_minutes=5).apply(test)[0] for test in tests]
    assert {repr((test.confirm, test.bisect)) for test in tests} == {repr((value, value))}


@pytest.mark.parametrize("text", ["1", "0", "21", "-3", "2.5", "maybe", "[3]"])
def test_a_wrong_flag_or_number_gets_one_error(load, refusal, text):
    error = "confirm: must be true, false, or a whole number from 2 to 20."
    assert refusal(f"- name: a\n  confirm: {text}") == f"7: {error}"
    assert refusal(f"- name: a\n  matrix:\n    confirm: [true, {text}]") == f"8: {error}"
    assert refusal(f"- name: a\n  bisect: {text.replace('21', '201')}").endswith("from 6 to 200.")
    with pytest.raises(BadInput, match=error):
        changed(load("- name: a").tests[0], f"confirm={text}")


def test_in_python_too_one_is_not_true():
    fields = {"name": "a", "tpu": {"accelerator": "v6e-8", "zones": "us-east5-b"}, "run": "x"}
    with pytest.raises(BadInput, match="from 2 to 20"):
        make_test({**fields, "confirm": 1}, Path())


def test_the_tokens_value_is_not_recorded(over):
    changes = Changes.parse(["run=fetch hunter2"])
    recorded = changes.recorded(over(PRIVATE, "{name: a}"), {"READER": "hunter2"})
    assert recorded == {"run": "fetch ***"}


def test_the_schema_takes_every_form():
    tests = [
        {"name": "a", "source": APP, "confirm": True, "bisect": 30},
        {"name": "b", "source": {"git": APP, "ref": 1234567, "token": "env:T"}, "confirm": 4},
    ]
    jsonschema.validate({"name": "demo", "tests": tests}, suite_schema())
