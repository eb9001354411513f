import os
import random
import shutil
import subprocess

import pytest

from tests.builds.helpers import LOGIN, TOKEN, holds, secret, spec
from tests.support.git import Repo
from tests.support.git_server import running_git_server
from tests.support.programs import require
from tpuflow.core.builds import Build, Commit
from tpuflow.core.errors import StepRefused
from tpuflow.core.outcomes import Outcome
from tpuflow.remote import Limits, check_launch, uploads
from tpuflow.workloads.source import checkout_steps


def step_at(commit, source):
    (step,) = checkout_steps(spec(source=source))
    return step.at(Build(commit=Commit(hash=commit)))


class Worker:
    """Runs a step as a worker does. Its `sleep` returns at once, and its `git` keeps a record."""

    def __init__(self, home):
        self.home, self.work, self.src = home, home / "work", home / "work/src"
        self.work.mkdir(parents=True)
        self.path = f"{home}:{os.environ['PATH']}"
        record = f'echo "$@" >>{home}/commands; exec {require("git")} "$@"'
        for name, script in {"sleep": "", "git": record}.items():
            (home / name).write_text(f"#!/bin/sh\n{script}\n")
            (home / name).chmod(0o755)

    def check_out(self, commit, source):
        step = step_at(commit, source)
        for pieces, data in uploads._batches(uploads.list_items(step, Limits())):
            (piece,) = pieces
            (self.work / piece["target"]).parent.mkdir(exist_ok=True)
            with (self.work / piece["target"]).open("ab" if piece["offset"] else "wb") as file:
                file.write(data)
        secrets = {name: secret(reference) for name, reference in step.secrets.items()}
        own = {"PATH": self.path, "HOME": str(self.home), "GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run(
            [require("bash"), "-e", "-o", "pipefail", "-c", step.script],
            cwd=self.work,
            env=own | step.env | secrets,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log = done.stdout
        return done.returncode == 0

    @property
    def files(self):
        found = (path.relative_to(self.src) for path in self.src.rglob("*") if path.is_file())
        return {str(p): (self.src / p).read_text() for p in found if ".git" not in str(p)}


@pytest.fixture
def worker(tmp_path):
    return Worker(tmp_path / "worker")


def test_only_a_test_with_a_source_checks_out_and_a_failure_is_an_error():
    assert checkout_steps(spec()) == []
    (step,) = checkout_steps(spec(source="https://git.example/app"))
    assert (step.name, step.kind, step.failure) == ("checkout", "setup", Outcome.ERROR)


def test_each_checkout_is_its_commit_alone_whatever_came_before(worker, repo, address):
    repo.commit("Root")
    old = repo.commit("Old", {"model.py": "old", "gone": "soon"})
    new = repo.commit("New", {"model.py": "new", "gone": None})
    assert worker.check_out(old, address), worker.log
    assert worker.files == {"model.py": "old", "gone": "soon"}
    for name in ("model.py", "built.so", ".git/index.lock"):
        (worker.src / name).write_text("by the job")
    assert worker.check_out(new, address), worker.log
    assert worker.files == {"model.py": "new"}
    assert repo.git("-C", worker.src, "rev-list", "HEAD") == new
    assert repo.git("-C", worker.src, "status", "--short") == ""


def test_a_repository_with_long_hashes_is_resolved_and_checked_out(worker, server, run):
    repo = Repo(server.root / "long", "--object-format=sha256")
    commit = repo.commit("Only", {"file": "text"})
    for address in (str(repo.path), server.url(repo)):
        assert run().for_run(spec(source=address)).commit.hash == commit
        assert worker.check_out(commit, address), worker.log


def test_a_path_sends_nothing_but_the_commit(worker, repo):
    repo.commit("Oops", {".env": "an earlier password"})
    large = random.Random(0).randbytes(2 * uploads.BATCH_BYTES).hex()
    commit = repo.commit("Clean", {".env": None, "model.py": "committed", "data": large})
    (repo.path / "model.py").write_text("edited")
    (repo.path / "notes").write_text("private")
    assert worker.check_out(commit, f"file://{repo.path}"), worker.log
    assert worker.files == {"model.py": "committed", "data": large}
    kinds = ["cat-file", "--batch-all-objects", "--batch-check=%(objecttype)"]
    assert sorted(repo.git("-C", worker.src, *kinds).split()) == ["blob", "blob", "commit", "tree"]


def test_a_commit_that_cannot_be_sent_is_refused_before_launch(repo):
    commit = repo.commit("Large", {"data": random.Random(0).randbytes(5000)})
    check_launch(step_at(commit, str(repo.path)), {})
    with pytest.raises(StepRefused, match=r"over the limit of 1,000 bytes.*URL"):
        uploads.list_items(step_at(commit, str(repo.path)), Limits(upload=1000))
    with pytest.raises(StepRefused, match="Cannot copy the commit 1111111111"):
        check_launch(step_at("1" * 40, str(repo.path)), {})


def test_a_server_that_refuses_a_hash_gives_its_whole_history(worker, repo, server):
    old, server.is_old = repo.commit("Old", {"file": "old"}), True
    repo.commit("New", {"file": "new"})
    repo.git("checkout", "--detach")
    proposed = repo.commit("Proposed", {"file": "proposed"})
    repo.git("update-ref", "refs/pull/1/head", repo.commit("Amended"))
    repo.git("checkout", "main")
    for commit, text in ((old, "old"), (proposed, "proposed")):
        assert worker.check_out(commit, server.url(repo)), worker.log
        assert worker.files == {"file": text}


def test_a_commit_that_is_gone_is_named(worker, repo, server):
    repo.commit("Only")
    assert not worker.check_out("1" * 40, server.url(repo))
    assert f"no longer has the commit {'1' * 40}" in worker.log
    assert "Trying again" not in worker.log


def test_a_brief_outage_is_waited_out_and_a_long_one_is_not(worker, repo, server):
    commit, server.outages = repo.commit("Only"), 3
    assert worker.check_out(commit, server.url(repo)), worker.log
    assert "whole history" not in worker.log
    server.outages = 100
    assert not worker.check_out(commit, server.url(repo))
    assert (server.outages, worker.log.count("503")) == (96, 4)


def add_submodule(repo, name, url, commit):
    repo.git("config", "--file=.gitmodules", f"submodule.{name}.path", name)
    repo.git("config", "--file=.gitmodules", f"submodule.{name}.url", url)
    repo.git("add", ".gitmodules")
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{name}")
    return repo.commit(f"Add {name}")


@pytest.mark.parametrize("is_old", [False, True])
def test_a_token_opens_submodules_too_and_is_left_nowhere(worker, repo, server, is_old):
    library = Repo(server.root / "library")
    pinned = library.commit("Pinned", {"file": "pinned"})
    library.commit("Later", {"file": "later"})
    add_submodule(repo, "relative", "../library", pinned)
    commit = add_submodule(repo, "by-ssh", "git@127.0.0.1:library", pinned)
    server.login, server.is_old = LOGIN, is_old
    (worker.home / ".gitconfig").write_text(
        "[credential]\nhelper = store\n[core]\nsshCommand = false"
    )
    source = {"git": server.url(repo), "token": "env:TOKEN"}
    assert worker.check_out(commit, source), worker.log
    assert worker.files == {"relative/file": "pinned", "by-ssh/file": "pinned"}
    assert TOKEN not in worker.log + step_at(commit, source).model_dump_json()
    assert not holds(worker.home, TOKEN)
    assert not (worker.home / ".git-credentials").exists()


def test_another_host_is_not_offered_the_token(worker, repo, server, tmp_path):
    library = Repo(tmp_path / "elsewhere/library")
    with running_git_server(tmp_path / "elsewhere") as other:
        server.login = other.login = LOGIN
        commit = add_submodule(repo, "library", other.url(library), library.commit("Only"))
        assert not worker.check_out(commit, {"git": server.url(repo), "token": "env:TOKEN"})
    assert "Cannot fetch the submodules" in worker.log
    assert (server.offered, other.offered) == ({LOGIN}, set())


def test_a_wrong_token_is_not_tried_for_long(worker, repo, server):
    commit, server.login = repo.commit("Only"), LOGIN
    assert not worker.check_out(commit, {"git": server.url(repo), "token": "env:WRONG"})
    assert "Authentication failed" in worker.log
    assert "Trying again" not in worker.log


def test_a_worker_without_git_says_so(worker, repo, server):
    worker.path = str(worker.work)
    assert not worker.check_out(repo.commit("Only"), server.url(repo))
    assert worker.log.startswith("git is not installed on this worker")


def test_a_checkout_that_cannot_be_removed_is_moved_aside(worker, repo):
    commit = repo.commit("Only", {"file": "text"})
    (worker.src / "written-by-root").mkdir(parents=True)
    shutil.copy(require("false"), worker.home / "rm")
    assert worker.check_out(commit, str(repo.path)), worker.log
    assert not (worker.src / "written-by-root").exists()
