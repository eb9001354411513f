"""The GitHub route."""

import pytest

from tests.alerts.making import MARKUP, ago, rendered
from tests.alerts.services import GITHUB_TOKEN, LOST, SECRET
from tests.results.findings import bisection, build, confirmation, regressed, save, slow, undecided
from tpuflow.core.errors import TpuflowError, TryAgain
from tpuflow.store.database import StoreDown
from tpuflow.tools.alerts import issue_texts
from tpuflow.tools.alerts.http import RateLimited
from tpuflow.tools.alerts.issue_records import CLAIM_SECONDS

CREATE, COMMENT = "POST .*/issues$", "POST .*/comments"


@pytest.fixture
def sync(send, github, nights):
    def sync(repository="acme/tpu", tests=None, **route):
        return send(nights.digest(tests=tests), github.connection, github=repository, **route)

    return sync


def states(github):
    return [(issue.state, len(issue.comments)) for issue in github.issues]


def test_one_issue_follows_a_regression_from_its_first_night_to_its_end(sync, github, nights):
    nights.steady(4, versions={"jax": "1"})
    nights.run(3, 90, versions={"jax": "2"})
    assert sync() == [f"acme/tpu: opened #1, suite: bench regressed since {ago(3)}"]
    (issue,) = github.issues
    assert "jax 1 -> 2" in issue.body
    nights.run(2, 90, versions={"jax": "2"})
    assert (sync(), len(github.requests)) == ([], 1)

    slower = nights.run(1, 50, versions={"jax": "3"})
    sync()
    nights.store.bisections.save("suite", "bench", ago(3), bisection())
    sync()
    sync()
    worse, culprit = issue.comments
    assert ("from -10.0% to -50.0%" in worse, "jax 2 -> 3" in worse) == (True, True)
    assert build(5).commit.hash in culprit

    nights.accept(slower)
    sync()
    sync()
    assert states(github) == [("closed", 3)]


def test_only_problems_that_need_a_person_get_an_issue(sync, github, nights):
    for outcome in ("no_capacity", "preempted", "cancelled", "error", "timed_out"):
        nights.fail(0, outcome, test=outcome)
    nights.fail(0, test="flaky", quarantined=True)
    nights.steady(5, test="silent")
    sync()
    assert {issue.title.split()[1] for issue in github.issues} == {"error", "timed_out", "silent"}


def test_an_issue_quotes_no_log_and_its_names_stay_text(sync, github, nights):
    name = (MARKUP * 4)[:200]
    nights.fail(0, message=f"{MARKUP}\nwords of the log", test=name, test_owner="@all")
    nights.steady(1)
    nights.run(0, 80)
    nights.store.bisections.save("suite", "bench", ago(0), undecided(message="words of the log"))
    sync()
    assert len(github.issues) == 2
    for issue in github.issues:
        prose, _, (mark,) = rendered(issue.body)
        assert mark.startswith("<!-- tpuflow-")
        assert not any(word in prose for word in MARKUP.split())
        assert not set("@#`<*[") & set(issue.title)
        assert "words of the log" not in issue.body


def test_an_issue_leaves_out_a_jobs_words_within_a_sentence_of_ours(sync, github, nights):
    nights.fail(0, message="worker-0/log.txt has 'PRINTED', which is no number.", test="unread")
    further = confirmation("undecided", message="No more runs. It ended early (error): PRINTED.")
    save(nights.store, regressed(metrics=(slow(finding="undecided"),), confirmation=further))
    sync()
    bodies = "".join(issue.body for issue in github.issues)
    assert "PRINTED" not in bodies
    assert ("worker-0/log.txt" in bodies, "It ended early (error)" in bodies) == (True, True)


def test_a_text_over_githubs_limit_is_cut_and_keeps_its_mark():
    text = issue_texts.marked("x" * 70_000, "mark")
    assert (len(text), text[-13:]) == (65_536, "<!-- mark -->")


@pytest.mark.parametrize("edit", [{}, {"title": "Mine"}, {"body": "Mine"}, {"state": "closed"}])
def test_an_issue_whose_creation_got_no_answer_is_found_on_any_page(sync, github, nights, edit):
    nights.fail(0)
    for number in range(120):
        github.add(f"Other {number}", is_pull=number % 2)
    github.fail(LOST, CREATE)
    with pytest.raises(TryAgain):
        sync()
    vars(github.issues[-1]).update(edit)
    sync()
    assert len(github.issues) == 121
    nights.run(0, run="mended")
    sync()
    assert [issue.number for issue in github.issues if issue.state == "closed"] == [121]


def test_a_creation_that_failed_is_not_repeated_blindly_but_by_the_next_try(sync, github, nights):
    nights.fail(0)
    github.fail((502, "Bad Gateway"), CREATE)
    with pytest.raises(TryAgain, match="502"):
        sync()
    assert len(github.requests) == 1
    sync()
    assert states(github) == [("open", 0)]


@pytest.mark.parametrize("lost", [COMMENT, "PATCH"])
def test_a_comment_is_made_once_although_an_answer_is_lost(sync, github, nights, lost):
    nights.fail(1)
    sync()
    github.issues[0].comments += ["Me too."] * 100
    nights.run(0)
    github.fail(LOST, lost)
    with pytest.raises(TryAgain):
        sync()
    sync()
    assert states(github) == [("closed", 101)]


def test_of_two_runs_at_once_one_waits_and_makes_no_second_issue(sync, github, nights):
    def other_run():
        try:
            sync(run="other")
        except TryAgain as error:
            waited.append(str(error))

    waited = []
    nights.fail(0)
    github.fail(other_run, CREATE)
    sync()
    sync(run="other")
    assert (waited, states(github)) == (["Another run is updating these issues."], [("open", 0)])


def test_a_run_that_has_stalled_past_its_claim_leaves_the_rest_to_the_next(
    sync, github, nights, clock
):
    for test in "ab":
        nights.fail(0, test=test)
    github.fail(lambda: clock.sleep(CLAIM_SECONDS), CREATE)
    with pytest.raises(TryAgain, match="another run"):
        sync()
    assert len(github.issues) == 1
    sync()
    assert len(github.issues) == 2


@pytest.mark.parametrize(
    ("edit", "after"),
    [
        ({"state": "closed"}, ("closed", 1)),
        ({"title": "Mine", "body": ""}, ("closed", 2)),
        ({"is_deleted": True}, ("open", 0)),
    ],
)
def test_what_a_person_does_to_an_issue_stands(sync, github, nights, edit, after):
    nights.fail(2)
    sync()
    vars(github.issues[0]).update(edit)
    nights.fail(1, "timed_out")
    sync()
    assert vars(github.issues[0]) | edit == vars(github.issues[0])
    nights.run(0)
    sync()
    assert states(github) == [after]


def test_a_problem_that_comes_back_has_its_issue_opened_again(sync, github, nights):
    failed = nights.fail(0)
    for why, expected in [(None, ("open", 0)), ("A bad host.", ("closed", 1)), (None, ("open", 2))]:
        nights.store.runs.exclude(failed, why)
        sync()
        assert states(github) == [expected]


def test_a_filter_opens_only_its_own_issues_and_closes_no_others(sync, github, nights):
    for owner in "abc":
        nights.fail(0, test=owner, test_owner=owner)
    sync(owner="a")
    sync(tests=frozenset("b"))
    sync(owner="nobody")
    sync("ACME/tpu", owner="a")
    assert states(github) == [("open", 0)] * 2


def test_an_owners_last_issue_is_closed_although_there_is_nothing_else_to_tell(
    sync, github, nights
):
    nights.fail(1, test_owner="a")
    sync(owner="a")
    nights.run(0, test_owner="a")
    sync(owner="a")
    assert states(github) == [("closed", 1)]


def test_nothing_is_closed_while_the_store_is_down(sync, github, nights):
    nights.fail(0)
    sync()
    (nights.settings.home / "tpuflow.db").write_text("not a database" * 100)
    with pytest.raises(StoreDown):
        sync()
    assert len(github.requests) == 1


def test_a_token_that_has_lost_the_repository_forgets_no_issue(sync, github, nights):
    nights.fail(1)
    sync()
    nights.run(0)
    github.fail((404, {"message": "Not Found"}), times=2)
    with pytest.raises(TpuflowError, match="that the token may see it"):
        sync()
    sync()
    assert states(github) == [("closed", 1)]


def test_a_run_opens_ten_issues_with_pauses_and_the_next_run_the_rest(sync, github, nights, clock):
    for number in range(12):
        nights.fail(0, test=f"test-{number}")
    assert "2 more problems get their issues later" in sync()[-1]
    sync()
    assert (len(github.issues), clock.waits) == (10, [1] * 9)
    sync(run="tomorrow")
    assert len(github.issues) == 12


def test_each_kind_of_rate_limit_is_waited_out_or_left_to_a_later_try(sync, github, nights, clock):
    def spent(seconds):
        headers = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(clock.time) + seconds}
        return 403, {"message": "API rate limit exceeded"}, headers

    nights.fail(0)
    github.fail(spent(1800))
    with pytest.raises(RateLimited, match="30m"):
        sync()
    github.fail(spent(20), "GET")
    github.fail((403, {"message": "Slow down."}, {"retry-after": 5}), CREATE)
    github.written_at = [clock.time] * 80
    sync()
    assert (clock.waits, states(github)) == ([20, 5, 60], [("open", 0)])


def test_a_locked_issue_holds_up_no_other(sync, github, nights):
    for test in "ab":
        nights.fail(1, test=test)
    sync()
    github.issues[0].is_locked = True
    for test in "ab":
        nights.run(0, test=test)
    with pytest.raises(TpuflowError, match=r"#1: .* issue is locked"):
        sync()
    assert states(github) == [("open", 0), ("closed", 1)]


def test_a_renamed_repository_is_followed_but_not_to_another_host(sync, github, nights, webhook):
    nights.fail(0)
    github.fail((307, {}, {"Location": webhook.url}))
    with pytest.raises(TpuflowError, match="another host"):
        sync("acme/old-name")
    sync("acme/old-name")
    assert (states(github), webhook.requests) == ([("open", 0)], [])


def test_the_token_and_the_host_are_in_no_error_and_not_in_the_store(sync, github, nights):
    nights.fail(0)
    github.fail((401, {"message": f"Bad credentials {GITHUB_TOKEN}"}))
    with pytest.raises(TpuflowError, match=r"Bad credentials \*\*\*\. Check the token"):
        sync()
    sync()
    stored = (nights.settings.home / "tpuflow.db").read_bytes().decode("latin-1")
    assert (SECRET in stored, "127.0.0.1" in stored, len(github.issues)) == (False, False, 1)
