"""A git repository, as the controller sees it: its refs and its commits."""

import re
from datetime import datetime
from pathlib import Path

from tpuflow.cloud.git_copies import open_copy
from tpuflow.cloud.git_text import commit_link, one_line
from tpuflow.core.builds import Commit, Source, check_ref
from tpuflow.core.errors import BadInput, nearest

MOST_COMMITS = 2000
LONGEST_SUBJECT, LONGEST_AUTHOR = 200, 100

#: Where git looks for a name, in its own order.
_PLACES = ("{}", "refs/{}", "refs/tags/{}", "refs/heads/{}", "refs/remotes/{}")
_WITH_STEPS_BACK = re.compile(r"([^~^]*)((?:[~^][0-9]*)*)")
_HASH = re.compile(r"[0-9a-f]{4,64}", re.I)
_WHOLE_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}", re.I)


class UnknownRef(BadInput):
    """The repository answered, and has nothing of that name."""


class GitRepository:
    """Raises TryAgain for trouble with the network, and BadInput for what waiting cannot mend.

    A ref never reaches git as typed: it is looked up in the list of refs, or is all hex digits.

    :param token: The value of `source.token`.
    :param home: Holds the mirrors of remote repositories.
    """

    def __init__(
        self, source: Source, token: str | None = None, *, home: Path, timeout: float = 30
    ) -> None:
        self.name = source.git
        self._copy = open_copy(source, token, home, timeout)

    def commit(self, ref: str) -> Commit:
        """`ref` is a branch, a tag, a full ref or a hash, and may end in steps like `~3` or `^`."""
        return self._log("--max-count=1", self._find(ref)[0])[0]

    def commit_before(self, ref: str, end: datetime) -> Commit | None:
        """Return a branch's last first-parent commit before a time. A tag or hash is as it is."""
        commit, moves = self._find(ref)
        limit = [f"--min-age={int(end.timestamp()) - 1}"] if moves else []
        return next(iter(self._log("--first-parent", "--max-count=1", *limit, commit)), None)

    def between(self, good: str, bad: str) -> list[Commit]:
        """Return `good`, and then the first-parent commits up to `bad` that it does not contain.

        If `good` is on a branch that was merged, those start where that branch left the chain.
        """
        first, last = self.commit(good), self.commit(bad)
        self._check_order(first.hash, last.hash)
        limit = f"--max-count={MOST_COMMITS + 1}"
        later = self._log("--first-parent", limit, last.hash, f"^{first.hash}")
        if len(later) > MOST_COMMITS:
            raise BadInput(
                f"More than {MOST_COMMITS:,} commits lead from {first.hash[:10]} to "
                f"{last.hash[:10]}, which is the limit. Choose a later good commit."
            )
        return [first, *reversed(later)]

    def _check_order(self, good: str, bad: str) -> None:
        shared = self._copy.attempt("merge-base", good, bad).stdout.decode().strip()
        if shared == good:
            return
        pair = f"The good commit {good[:10]} and the bad commit {bad[:10]}"
        if shared == bad:
            raise BadInput(
                f"The good commit {good[:10]} comes after the bad commit {bad[:10]}. Swap them."
            )
        if shared:
            raise BadInput(
                f"{pair} are on different branches, and neither leads to the other. "
                f"Try {shared[:10]}, their common ancestor, as the good one."
            )
        raise BadInput(f"{pair} are unrelated: they share no history.{self._if_shallow()}")

    def _find(self, ref: str) -> tuple[str, bool]:
        """Return a commit's hash, and whether it was reached from a ref that moves."""
        if not (parts := _WITH_STEPS_BACK.fullmatch(check_ref(ref))):
            raise self._unknown(ref)
        name, steps = parts.groups()
        if full_name := self._full_name(name):
            start = self._copy.commit_of(self._copy.fetch_ref(full_name, self._refs[full_name]))
            if not start:
                raise BadInput(f"{name!r} of {self.name} does not point to a commit.")
        else:
            start = self._by_hash(name)
        if not (commit := self._copy.commit_of(f"{start}{steps}") if steps else start):
            raise BadInput(
                f"{self.name} has no {ref!r}: {name!r} has no such ancestor.{self._if_shallow()}"
            )
        return commit, bool(full_name and not full_name.startswith("refs/tags/"))

    @property
    def _refs(self) -> dict[str, str]:
        return self._copy.refs()

    def _full_name(self, name: str) -> str | None:
        if _WHOLE_HASH.fullmatch(name):
            return None
        refs = self._refs
        return next((place.format(name) for place in _PLACES if place.format(name) in refs), None)

    def _by_hash(self, name: str) -> str:
        if _HASH.fullmatch(name):
            self._copy.fetch_hash(name.lower())
            if commit := self._copy.commit_of(name.lower()):
                return commit
            if len(self._copy.read("rev-parse", f"--disambiguate={name.lower()}").split()) > 1:
                raise BadInput(f"Several hashes of {self.name} start with {name}. Give more of it.")
        raise self._unknown(name)

    def _unknown(self, name: str) -> BadInput:
        refs = self._refs
        if not refs:
            return BadInput(f"{self.name} has no commits yet.")
        if name == "HEAD":
            return BadInput(f"{self.name} has no default branch. Name one in `source.ref`.")
        named = r"HEAD|refs/(?:heads|tags|remotes)/(.+)"
        known = [found[1] or ref for ref in refs if (found := re.fullmatch(named, ref))]
        default = [each for each in ("main", "master") if each in known]
        hint = nearest("HEAD" if name == "head" else name, known)
        if name in ("main", "master") and default:
            hint = f" Did you mean {default[0]!r}?"
        return UnknownRef(f"{self.name} has no branch, tag or commit {name!r}.{hint}")

    def _if_shallow(self) -> str:
        is_shallow = self._copy.read("rev-parse", "--is-shallow-repository").strip() == b"true"
        return " It is a shallow clone: run `git fetch --unshallow` in it." if is_shallow else ""

    def _log(self, *arguments: str) -> list[Commit]:
        # Unlike `log`, this reads no files, and no setting changes what it prints.
        shape = ["--encoding=UTF-8", "--format=%H%x00%an%x00%s"]
        lines = self._copy.read("rev-list", *shape, *arguments, "--").split(b"\n")
        return [self._commit(*line.split(b"\0", 2)) for line in lines if line.count(b"\0") >= 2]

    def _commit(self, digits: bytes, author: bytes, subject: bytes) -> Commit:
        return Commit(
            hash=digits.decode(),
            subject=one_line(subject, LONGEST_SUBJECT),
            author=one_line(author, LONGEST_AUTHOR),
            link=commit_link(self.name, digits.decode()),
        )
