"""The worker's copy of a folder follows its source, and what the job wrote there stays."""

import random
import shutil

import pytest

from tests.builds.helpers import spec
from tests.remote.helpers import complete, step
from tests.support.git import Repo
from tpuflow.core.builds import Build, Commit
from tpuflow.core.errors import StepRefused
from tpuflow.core.steps import Upload
from tpuflow.remote import Limits, check_launch
from tpuflow.workloads.source import checkout_steps


def fill(folder, *names):
    shutil.rmtree(folder, ignore_errors=True)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("source")
    return [Upload(source=str(folder), target="src")]


def tree(site):
    (work,) = site.first.home.glob("tpuflow-leases/*/*/work")
    return {
        str(path.relative_to(work)): path.is_file() and path.read_text().strip()
        for path in work.rglob("*")
    }


async def test_the_copy_follows_the_source(site, tmp_path):
    worker_group, source = site.worker_group(), tmp_path / "source"
    uploads = fill(source, "same", "removed", "old/deep/file", "was-folder/file", "was-file")
    await complete(worker_group, step("true", uploads=uploads, texts={"other": "text"}), "1")
    uploads = fill(source, "same", "was-folder", "was-file/file")
    await complete(worker_group, step("true", uploads=uploads), "2")
    assert tree(site) == {
        **dict.fromkeys(["src/same", "src/was-folder", "src/was-file/file"], "source"),
        **{"src": False, "src/was-file": False, "other": "text"},
    }


async def test_what_the_job_wrote_is_never_deleted(site, tmp_path):
    worker_group, source = site.worker_group(), tmp_path / "source"
    uploads = fill(source, "old/file", "state", "was-folder/file", "was-file")
    script = "cd src; echo job | tee checkpoint old/checkpoint state was-folder/checkpoint was-file"
    await complete(worker_group, step(script, uploads=uploads), "1")
    uploads = fill(source, "was-folder", "was-file/file")
    (run,), _ = await complete(worker_group, step("true", uploads=uploads), "2")
    assert run.succeeded
    kept = ["checkpoint", "old/checkpoint", "state", "was-folder.kept-1/checkpoint"]
    assert {name: text for name, text in tree(site).items() if text} == {
        **{f"src/{name}": "job" for name in [*kept, "was-file.kept-1"]},
        **{"src/was-folder": "source", "src/was-file/file": "source"},
    }


def test_only_the_users_files_count_towards_the_limit(tmp_path):
    for folder in range(100):
        (tmp_path / str(folder)).mkdir()
        for number in range(Limits().files // 100):
            (tmp_path / f"{folder}/{number}").touch()
    uploads = [Upload(source=str(tmp_path), target="src")]
    what = step("true", uploads=uploads, texts={".tpuflow/job.json": "{}"})
    check_launch(what, {})
    (tmp_path / "one-more").touch()
    with pytest.raises(StepRefused, match="10,000 files"):
        check_launch(what, {})


async def test_a_commit_of_a_local_repository_reaches_a_worker(site, tmp_path):
    repo, text = Repo(tmp_path / "app"), random.Random(0).randbytes(2**20).hex()
    build = Build(commit=Commit(hash=repo.commit("Large", {"data": text})))
    (checkout,) = checkout_steps(spec(source=str(repo.path)))
    (run,), lines = await complete(site.worker_group(), checkout.at(build))
    assert run.succeeded, lines
    (copy,) = site.first.home.glob("tpuflow-leases/*/*/work/src/data")
    assert copy.read_text() == text
