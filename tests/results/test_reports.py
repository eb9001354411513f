import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from tests.results.findings import DROP, IMAGE, bisection, build, samples, undecided
from tpuflow.core.findings import Comparison, MetricComparison, Sample
from tpuflow.results.reports import (
    bisection_plot,
    comparison_markdown,
    comparison_rows,
    describe_culprit,
    text_plot,
)


def metric(verdict, **fields):
    return MetricComparison(verdict=verdict, threshold=0.02, **DROP.model_dump() | fields)


def runs(*values, **fields):
    return [Sample(build=f"b{n}", position=n, value=value, **fields) for n, value in values]


def test_a_comparisons_table_has_the_gravest_first():
    metrics = {"ttft": metric("inconclusive", low=None, unit=None), "speed": metric("regressed")}
    headings, rows = comparison_rows(Comparison(verdict="regressed", runs=6, metrics=metrics))
    assert headings == ("metric", "base", "head", "change", "99% interval", "verdict")
    assert rows == [
        ("speed (tok/s)", "100", "90", "-10.0%", "-13.0% to -7.0%", "regressed"),
        ("ttft", "100", "90", "-10.0%", "-", "inconclusive"),
    ]


@pytest.mark.parametrize(
    "text",
    ["@team #1 www.a.example [x](y) <b> *z* :+1:", "a | b \\| c \\", "`a`` ```", "a\n\n# b\n- c"],
)
def test_users_text_stays_text_in_markdown(text):
    metrics = {text: metric("same", unit=None)}
    found = Comparison(verdict="same", runs=4, metrics=metrics, base=text, head=text, message=text)
    tokens = MarkdownIt("commonmark").enable("table").parse(comparison_markdown(found))
    spans = [span for token in tokens for span in token.children or ()]
    assert [s.content for s in spans if s.type != "text"] == [" ".join(text.split())] * 4
    assert [token.type for token in tokens].count("td_open") == 6


def test_a_comparison_that_measured_nothing_has_no_empty_table():
    text = comparison_markdown(Comparison(verdict="inconclusive", runs=0, message="No TPU."))
    assert text == "### TPU comparison: inconclusive\n\n- Runs: 0\n\n`No TPU.`\n"


def test_a_culprit_is_described_in_full():
    commit = build(5).commit
    assert describe_culprit(bisection(skipped=[build(3).commit.hash])) == [
        f"Culprit: {commit.hash}",
        "Subject: Change number 5",
        "Author: Ada",
        f"Link: {commit.link}",
        "Change: speed 100 -> 90 tok/s, -10.0% (99% interval -13.0% to -7.0%)",
        f"Skipped, as they did not run: {build(3).label}",
        f"Runs: 9, from {build(0).label} to {build(8).label}",
    ]


def test_a_commits_text_cannot_steer_a_terminal_or_add_a_line():
    odd = build(5, subject="a\x1b[2J\nAuthor: b\u202e", author="", link="file:///notes")
    lines = describe_culprit(bisection(odd, change=None))
    assert lines[1:-1] == ["Subject: a\ufffd[2J Author: b\ufffd"]


def test_an_image_is_blamed_without_the_commit_that_ran_on_it():
    found = bisection(build(5, IMAGE)).model_copy(update={"culprit": IMAGE.tag, "change": None})
    assert describe_culprit(found)[:-1] == [f"Culprit: {IMAGE.tag}"]


def test_without_a_culprit_the_range_and_the_reason_are_given():
    found = undecided(4, 5, 6, message="The budget is spent.")
    first, _, last = found.candidates
    assert describe_culprit(found)[:2] == [
        f"The culprit is one of 3 builds, from {first} to {last}.",
        "The budget is spent.",
    ]
    assert [line[0] for line in bisection_plot(found)] == list(" >>>  ")
    assert describe_culprit(undecided())[0] == "No culprit was found."


def test_a_plot_has_a_line_for_each_build_oldest_first():
    ran = runs((2, 90), (0, 100), (0, 100), (2, 92)) + runs((1, 5), outcome="timed_out")
    assert text_plot(ran, {"b2"}) == [
        "  b0 |                             2| median 100",
        "  b1 |                              | 1 timed out",
        "> b2 |o     o                       | median 91",
        "      90                         100",
    ]


def test_a_plot_copes_with_equal_values_and_with_none():
    assert [line.split() for line in text_plot(runs((0, 7), (1, 7)))] == [
        ["b0", "|", "o", "|", "7"],
        ["b1", "|", "o", "|", "7"],
        ["7"],
    ]
    failing = runs((0, None), (0, float("nan"))) + runs((1, None), outcome="failed")
    assert text_plot(failing) == ["  b0 | 2 passed", "  b1 | 1 failed"]
    assert text_plot([]) == []


@pytest.mark.parametrize("first_bad", [1, 8, 30, 59])
def test_a_plot_of_many_builds_keeps_the_ends_and_the_change(first_bad):
    lines = text_plot(samples(range(60), first_bad, IMAGE))
    shown = [line.split("|")[0].strip() for line in lines if "|" in line]
    left_out = sum(int(line.split()[1]) for line in lines if "more builds" in line)
    assert {build(n).label for n in (0, first_bad - 1, first_bad, 59)} <= set(shown)
    assert (len(shown) + left_out, len(lines) <= 17) == (60, True)


@pytest.mark.real_clock
def test_reports_load_without_the_store_or_the_page():
    code = "import sys, tpuflow.results.reports; print({'sqlalchemy', 'jinja2'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
