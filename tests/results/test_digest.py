from tests.results.findings import bisection, build, confirmation, regressed, undecided
from tests.results.making import night
from tpuflow.core.result import Result
from tpuflow.results.digest import bisection_digest, digest


def result(test, outcome="passed", **fields):
    times = {"night": night(1), "started_at": 0, "ended_at": 1}
    return Result(id=test, dag="d", run="r", test=test, outcome=outcome, **times, **fields)


def test_new_known_and_capacity_are_told_apart():
    message = digest(
        "nightly",
        [
            result("fine", chip_hours=2, cost=5.4),
            result("old", "regressed", known_since=night(0)),
            result("queue", "no_capacity"),
            result("fresh", "failed", reason="Exit 1."),
            result("flaky", "failed", quarantined=True),
        ],
    )
    assert message.text.split("\n\n") == [
        "nightly 2026-03-02: 1 newly failing, 1 still failing, 1 without capacity, "
        "1 quarantined, 1 of 5 passed",
        "New failures\n- fresh: failed\n    Exit 1.",
        "Known failures\n- old: regressed since 2026-03-01",
        "Lack of capacity\n- queue: no_capacity",
        "Quarantined\n- flaky: failed",
        "2.0 chip-hours, about $5.40.",
    ]
    assert not message.ok


def test_a_run_is_fine_only_with_a_result_for_every_test_and_no_leak():
    assert digest("d", [result("a"), result("b", "failed", quarantined=True)]).ok
    assert not digest("d", []).ok
    absent, leaked = digest("d", [result("a")], ["b"]), digest("d", [result("a", leaked=True)])
    assert (absent.ok, leaked.ok) == (False, False)
    assert "No result\n- b" in absent.text
    assert "1 leaked" in leaked.subject


def test_a_pass_that_met_no_baseline_because_the_store_was_down_is_not_fine():
    message = digest("d", [result("a", stored=False)])
    assert (message.ok, "1 not compared" in message.subject) == (False, True)


def test_a_cancelled_test_is_not_filed_under_quarantine():
    message = digest("d", [result("a", "cancelled", quarantined=True)])
    assert message.subject == "d 2026-03-02: 1 cancelled, 0 of 1 passed"


def test_names_and_logs_stay_text():
    odd = result("<i>", "failed", reason="</pre><u>", link="file:///notes")
    message = digest("<s>\nsecond line", [odd, result("b", "error", link='http://a/?"x')])
    assert not any(text in message.html for text in ("<i>", "<u>", "<s>", "file:", '"x'))
    assert "&lt;/pre&gt;&lt;u&gt;" in message.html
    assert "\n" not in message.subject


def test_a_regression_shows_its_confirmation_and_its_culprit_with_the_plot():
    message = digest("d", [regressed(confirmation=confirmation(), bisection=bisection())])
    commit = build(5).commit
    facts = (confirmation().message, commit.hash, commit.subject, commit.author, commit.link)
    assert all(fact in message.text and fact in message.html for fact in facts)
    assert f"> {build(5).label} |" in message.text
    assert f"&gt; {build(5).label} |" in message.html
    assert f'<a href="{commit.link}">' in message.html


def test_a_confirmation_that_the_reason_quotes_is_not_repeated():
    said = confirmation().message
    slow = regressed(confirmation=confirmation(), reason=f"speed is 90. {said}")
    assert digest("d", [slow]).text.count(said) == 1


def test_a_slow_environment_is_listed_and_noise_is_only_counted():
    slow = result("a", confirmation=confirmation("environment", message="Both are slow."))
    message = digest("d", [slow, result("b", confirmation=confirmation("noise"))])
    assert message.text.split("\n\n") == [
        "d 2026-03-02: 1 in a slow environment, 2 of 2 passed",
        "Slow, but so was the last good build\n- a: passed\n    Both are slow.",
        "0.0 chip-hours, about $0.00. 1 suspect result was only noise.",
    ]
    assert message.ok


def test_the_end_of_a_search_is_a_message_of_its_own():
    found = (bisection(), undecided(4, 5), undecided())
    assert [bisection_digest("d", "bench", each).subject for each in found] == [
        f"d, bench: the culprit is {build(5).label} Change number 5",
        "d, bench: the culprit is one of 2 builds",
        "d, bench: no culprit was found",
    ]
    assert build(5).commit.link in bisection_digest("d", "bench", bisection()).text


def test_a_culprits_words_stay_text():
    odd = build(5, subject="<i>\r\nsecond line" * 99, author="<u>", link="file:///notes")
    message = bisection_digest("<s>", "bench", bisection(odd))
    assert not any(text in message.html for text in ("<i>", "<u>", "<s>", "file:"))
    assert (message.subject.isprintable(), len(message.subject)) == (True, 160)
