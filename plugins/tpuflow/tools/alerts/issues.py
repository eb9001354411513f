"""Keeping one GitHub issue for each open problem. Every step is safe to repeat."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus

from tpuflow.core.durations import DAY, HOUR
from tpuflow.core.errors import TpuflowError
from tpuflow.core.outcomes import Outcome
from tpuflow.results.digest import Digest
from tpuflow.results.problems.finding import open_problems
from tpuflow.results.problems.model import Problem
from tpuflow.store.database import Store
from tpuflow.tools.alerts import issue_texts as texts
from tpuflow.tools.alerts.connections import Connection
from tpuflow.tools.alerts.endpoints import github_endpoint
from tpuflow.tools.alerts.github_api import Refused, Repository
from tpuflow.tools.alerts.http import Clock, Http
from tpuflow.tools.alerts.issue_records import IssueRecord, IssueRecords

#: Those that last until someone acts. The cloud's and stale builds mostly pass by themselves.
KINDS = (Outcome.REGRESSED, Outcome.FAILED, Outcome.TIMED_OUT, Outcome.ERROR, "missing", "leaked")
MAX_NEW_ISSUES = 10
#: How far this machine's clock may be ahead of GitHub's.
CLOCK_SKEW = HOUR
#: How long an ended problem's issue is remembered.
KEPT_FOR = 90 * DAY


def deserves_issue(problem: Problem) -> bool:
    return problem.kind in KINDS and problem.side != "quarantined"


@dataclass
class Issues:
    connection: Connection
    repository: str
    run: str
    open_store: Callable[[], Store]
    log: Callable[[str], None]
    clock: Clock

    def __post_init__(self) -> None:
        self._endpoint = github_endpoint(self.connection)

    def send(self, digest: Digest) -> None:
        """The digest only says which tests may get a new issue. It may be filtered, or old."""
        store, facts = self.open_store(), digest.facts
        place = f"{texts.tag(self._endpoint.url.host)}/{self.repository.lower()}"
        records = IssueRecords(store, place, facts.dag, self.clock)
        repository = Repository(Http(self._endpoint, self.clock, records.renew), self.repository)
        with records.claimed():
            problems = {p.id: p for p in open_problems(store, [facts.dag], self.clock.now())}
            sync = _Sync(repository, records, self.run, self._say, self.clock)
            sync.run_for(problems, lambda each: deserves_issue(each) and facts.covers(each))

    def _say(self, text: str) -> None:
        self.log(f"{self.repository}: {text}")


@dataclass
class _Sync:
    repository: Repository
    records: IssueRecords
    run: str
    log: Callable[[str], None]
    clock: Clock
    refusals: list[str] = field(default_factory=list)

    def run_for(
        self, problems: Mapping[str, Problem], is_wanted: Callable[[Problem], bool]
    ) -> None:
        self._find_lost()
        known = self.records.load()
        new = [each for each in problems.values() if each.id not in known and is_wanted(each)]
        room = max(MAX_NEW_ISSUES - sum(each.run == self.run for each in known.values()), 0)
        for problem in new[:room]:
            with self._despite(HTTPStatus.UNPROCESSABLE_ENTITY, subject=problem.test):
                self._open(problem)
        if waiting := len(new[room:]):
            self.log(
                f"{waiting} more problems get their issues later: "
                f"a run opens {MAX_NEW_ISSUES} at most"
            )
        for record in known.values():
            with self._despite(
                HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY, subject=f"#{record.number}"
            ):
                self._follow(record, problems.get(record.problem))
        if self.refusals:
            more = f" And {len(self.refusals) - 1} more." if len(self.refusals) > 1 else ""
            raise TpuflowError(self.refusals[0] + more)

    @contextmanager
    def _despite(self, *codes: int, subject: str) -> Iterator[None]:
        """One locked issue must not hold up the others. A wrong token or name would fail all."""
        try:
            yield
        except Refused as error:
            if error.code not in codes:
                raise
            self.refusals.append(f"{subject}: {error}")

    def _find_lost(self) -> None:
        """An issue may exist although the answer to its creation never came."""
        lost = {_tag(each): each for each in self.records.load().values() if each.number is None}
        if not lost:
            return
        since = min(record.asked_at for record in lost.values()) - CLOCK_SKEW
        for issue in self.repository.issues_changed_since(since):
            for tag in [tag for tag, record in lost.items() if _is_issue_of(issue, tag, record)]:
                self.records.save(lost.pop(tag), number=issue["number"])
        for record in lost.values():
            self.records.delete(record)

    def _open(self, problem: Problem) -> None:
        title, told = texts.title(problem), tuple(texts.updates(problem))
        record = IssueRecord(
            problem=problem.id, title=title, run=self.run, asked_at=self.clock.now(), told=told
        )
        self.records.save(record)
        try:
            number = self.repository.create(title, texts.marked(texts.body(problem), _tag(record)))
        except Refused:
            self.records.delete(record)
            raise
        self.records.save(record, number=number)
        self.log(f"opened #{number}, {title}")

    def _follow(self, record: IssueRecord, problem: Problem | None) -> None:
        if problem:
            has_ended = record.ended_at or record.closed_by_us
            self._update(self._reopen(record) if has_ended else record, problem)
        elif not record.ended_at:
            self._close(record)
        elif self.clock.now() - record.ended_at > KEPT_FOR:
            self.records.delete(record)

    def _update(self, record: IssueRecord, problem: Problem) -> None:
        """An issue that a person has closed stays closed, but still hears the news."""
        assert record.number
        number = record.number
        news = {key: text for key, text in texts.updates(problem).items() if key not in record.told}
        if news and self.repository.state(number) != "deleted":
            for key, text in news.items():
                self._comment(record, key, text)
            self.log(f"commented on #{number}")
        if news:
            self.records.save(record, told=(*record.told, *news))

    def _close(self, record: IssueRecord) -> None:
        assert record.number
        number = record.number
        if self.repository.state(number) == "open":
            self._comment(record, f"ended/{record.returns}", texts.ENDED)
            record = self.records.save(record, closed_by_us=True)
            self.repository.set_state(number, "closed")
            self.log(f"closed #{number}")
        self.records.save(record, ended_at=self.clock.now())

    def _reopen(self, record: IssueRecord) -> IssueRecord:
        assert record.number
        if record.closed_by_us and self.repository.state(record.number) == "closed":
            self._comment(record, f"returned/{record.returns}", texts.RETURNED)
            self.repository.set_state(record.number, "open")
            self.log(f"reopened #{record.number}")
        changes = {"ended_at": None, "closed_by_us": False, "returns": record.returns + 1}
        return self.records.save(record, **changes)

    def _comment(self, record: IssueRecord, key: str, text: str) -> None:
        """Unless an earlier try, whose answer was lost, has made it."""
        assert record.number
        tag = texts.tag(record.problem, key)
        if not any(tag in body for body in self.repository.comments(record.number)):
            self.repository.comment(record.number, texts.marked(text, tag))


def _tag(record: IssueRecord) -> str:
    return texts.tag(record.problem)


def _is_issue_of(issue: Mapping[str, object], tag: str, record: IssueRecord) -> bool:
    """By its mark, or by its title if someone has edited the mark out."""
    body = str(issue.get("body"))
    return tag in body or (issue.get("title") == record.title and "<!-- tpuflow-" not in body)
