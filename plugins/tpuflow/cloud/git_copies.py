"""Where a source's commits are read: in a repository on this machine, or in a mirror."""

import fcntl
import hashlib
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tpuflow.cloud import git_access
from tpuflow.cloud.git_program import Done, run_git
from tpuflow.cloud.git_text import one_line
from tpuflow.core.builds import Source
from tpuflow.core.durations import MINUTE
from tpuflow.core.errors import BadInput, TpuflowError, TryAgain

#: For one fetch, and for the wait while another task fetches.
LONGEST_FETCH = 10 * MINUTE
#: With no protocol allowed, a look for a commit that a mirror lacks cannot start a download.
_OFFLINE = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}
_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")


class Copy:
    """A repository on this machine. It is never written to."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def refs(self) -> dict[str, str]:
        """Return each ref's hash, by its full name."""
        done = self.attempt("show-ref", "--head")
        return _refs(done.stdout if done.returncode == 1 else self._checked(done))  # 1: it has none

    def fetch_ref(self, ref: str, listed: str) -> str:
        """Have a ref's history, and return a name for it here. `listed` is its hash in `refs`."""
        return listed

    def fetch_hash(self, digits: str) -> None:
        """Have the history of the commit whose hash starts so, if there is one."""

    def commit_of(self, name: str) -> str | None:
        done = self.attempt("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        return done.stdout.decode().strip() if done.returncode == 0 else None

    def read(self, *arguments: str) -> bytes:
        return self._checked(self.attempt(*arguments))

    def attempt(self, *arguments: str) -> Done:
        return run_git(self.folder, arguments, _OFFLINE, LONGEST_FETCH)

    def _checked(self, done: Done) -> bytes:
        if done.returncode:
            raise BadInput(f"git cannot read {self.folder}: {one_line(done.stderr, 400)}")
        return done.stdout


class Mirror(Copy):
    """The commits of a remote repository, without their files. Any process may share it."""

    def __init__(self, source: Source, token: str | None, home: Path, timeout: float) -> None:
        super().__init__(home / "git" / _key(source.git))
        self._source, self._token, self._timeout = source, token, timeout
        self._listed: dict[str, str] | None = None

    def refs(self) -> dict[str, str]:
        if self._listed is None:
            with _writing(self.folder.parent):
                self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A busy repository lists a ref for every pull request.
            listing = ["ls-remote", "--", self._source.git]
            self._listed = _refs(self._ask(self.folder.parent, listing, 4 * self._timeout))
        return self._listed

    def fetch_ref(self, ref: str, listed: str) -> str:
        with self._turn():
            if self.commit_of(listed):
                return listed
            # Not under its own name, which may clash with that of a branch since deleted.
            tip = f"refs/tips/{_key(ref)}"
            self._fetch(f"+{ref}:{tip}")
            return self.commit_of(tip) or listed

    def fetch_hash(self, digits: str) -> None:
        with self._turn():
            is_whole = len(digits) in (40, 64)
            if is_whole and (self.commit_of(digits) or self._fetch_by_hash(digits)):
                return
            self._fetch(*_BRANCHES_AND_TAGS)

    def _fetch_by_hash(self, commit: str) -> bool:
        try:
            self._fetch(f"+{commit}:refs/tips/{commit}")
        except BadInput:  # Some servers only take the names of refs.
            return False
        return True

    def _fetch(self, *refspecs: str) -> None:
        # A tidying that went on in the background would outlast the lock.
        options = ["-c", "gc.autoDetach=false", "-c", "maintenance.autoDetach=false"]
        fetch = ["fetch", "--quiet", "--prune", "--no-tags", "--filter=tree:0", "origin"]
        for stale in self.folder.rglob("*.lock"):  # Of a git that was killed.
            stale.unlink(missing_ok=True)
        self._ask(self.folder, [*options, *fetch, *refspecs], LONGEST_FETCH)

    def _ask(self, folder: Path, arguments: list[str], timeout: float) -> bytes:
        env = {"GIT_ALLOW_PROTOCOL": f"{git_access.NETWORK_PROTOCOLS}:file"}
        if self._token is not None:
            env[git_access.TOKEN_VARIABLE] = self._token
            env[git_access.USERNAME_VARIABLE] = self._source.username
        options = git_access.network_options(self._source, 2 * self._timeout)
        try:
            done = run_git(folder, [*options, *arguments], env, timeout)
        except TryAgain as error:
            raise TryAgain(f"{self._source.git} did not answer: {error}") from None
        if done.returncode:
            raise self._failure(done.stderr)
        return done.stdout

    def _failure(self, errors: bytes) -> TpuflowError:
        if self._token:
            errors = errors.replace(self._token.encode(errors="replace"), b"***")
        url, said = self._source.git, one_line(errors, 400)
        if re.search(git_access.DENIED, said, re.I):
            advice = f"Check the address, and if the repository is private, {self._login_advice()}."
            return BadInput(f"{url} refused access. {advice} git said: {said}")
        is_refusal = re.search(git_access.REFUSED, said, re.I)
        if not is_refusal and re.search(git_access.TRANSIENT, said, re.I):
            return TryAgain(f"{url} did not answer. git said: {said}")
        return BadInput(f"{url} cannot be read. git said: {said}")

    def _login_advice(self) -> str:
        if self._source.token:
            return f"that {self._source.token} holds a token that can read it"
        if self._source.git.startswith(("https://", "http://")):
            return "give `source.token`"
        return "give its https:// address and `source.token`"

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Be the only one to write to the mirror, which exists by then."""
        refs = self.refs()  # Also for a commit that is here: a bad token is found before a TPU.
        with _writing(self.folder), self.folder.with_suffix(".lock").open("w") as file:
            self._lock(file)
            if self.attempt("config", "--local", "remote.origin.url").returncode:
                self._create(is_sha256=any(len(listed) == 64 for listed in refs.values()))
            yield

    def _lock(self, file: IO[str]) -> None:
        deadline = time.monotonic() + LONGEST_FETCH
        while time.monotonic() < deadline:
            try:
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.05)
        raise TryAgain(f"Another task is still fetching {self._source.git}.")

    def _create(self, is_sha256: bool) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        object_format = ["--object-format=sha256"] if is_sha256 else []
        self.read("init", "--quiet", "--bare", "--template=", *object_format)
        self.read("config", "remote.origin.promisor", "true")
        self.read("config", "remote.origin.url", self._source.git)  # Last: it marks it as whole.


def open_copy(source: Source, token: str | None, home: Path, timeout: float) -> Copy:
    if not source.is_path:
        return Mirror(source, token, home, timeout)
    try:
        folder = git_access.local_path(source)
        if (folder / ".git").exists() or (folder / "HEAD").is_file():
            return Copy(folder)
        raise BadInput(f"There is no git repository at {folder}.{_hint(folder)}")
    except (OSError, RuntimeError) as error:
        raise BadInput(f"{source.git} cannot be read: {error}.") from None


def _hint(folder: Path) -> str:
    if not folder.exists():
        looks_remote = any(re.fullmatch(r".+\.(com|org|io|dev)", part) for part in folder.parts)
        return " Start a URL with https://." if looks_remote else ""
    top = next((parent for parent in folder.parents if (parent / ".git").exists()), None)
    return f" Did you mean {str(top)!r}, which holds it?" if top else ""


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"Cannot keep a mirror in {folder}: {error.strerror}.") from None


def _refs(listing: bytes) -> dict[str, str]:
    found = re.findall(rb"^([0-9a-f]{40,64})[ \t]([^\s^]+)$", listing, re.M)
    return {name.decode(errors="replace"): listed.decode() for listed, name in found}


def _key(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]
