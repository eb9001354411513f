import socket
from concurrent.futures import ThreadPoolExecutor
from zoneinfo import ZoneInfo

import pytest

from tests.builds.helpers import LOGIN, TOKEN, holds, spec
from tests.support.git import Repo
from tpuflow.cloud.git import GitRepository
from tpuflow.cloud.git_text import commit_link
from tpuflow.core.builds import Build, Commit, Source
from tpuflow.core.errors import BadInput, TryAgain
from tpuflow.engine.images import NotYet


def at(commit):
    return Build(commit=Commit(hash=commit))


def subjects(builds):
    return [build.commit.subject for build in builds]


def test_a_test_with_no_source_and_no_image_has_no_build(run):
    assert run().for_run(spec()) == run().named(spec(), None) == Build()
    with pytest.raises(BadInput, match="has no builds"):
        run().named(spec(), "main")


def test_a_run_keeps_its_commit_when_the_branch_moves(run, repo, address):
    test, first = spec(source=address), repo.commit("First")
    with ThreadPoolExecutor(4) as pool:
        builds = list(pool.map(run().for_run, [test] * 4))
    second = repo.commit("Second")
    builds += [run().for_run(test), run().named(test, None)]
    assert {build.commit for build in builds} == {
        Commit(hash=first, subject="First", author="Ada Lovelace")
    }
    assert run(key="next").for_run(test).commit.hash == second
    repo.git("reset", "--hard", first)
    rewritten = repo.commit("Second, again")
    assert run(key="after a forced push").for_run(test).commit.hash == rewritten


def test_a_backfill_takes_the_last_first_parent_commit_of_its_night(run, repo, address):
    repo.commit("Early", date="2026-05-02T10:00:00Z")
    repo.commit("Last", date="2026-05-02T23:59:59Z")
    repo.git("checkout", "-b", "side")
    repo.commit("Not yet merged", date="2026-05-03T12:00:00Z")
    repo.git("checkout", "main")
    repo.commit("Midnight", date="2026-05-03T00:00:00Z")
    merge = repo.merge("side", date="2026-05-05T12:00:00Z")
    repo.git("tag", "--annotate", "--message=Release", "v1")

    def night(day, ref="HEAD", **more):
        resolver = run("backfill", day, f"{day} {more}", **more)
        return resolver.for_run(spec(source={"git": address, "ref": ref}))

    assert subjects([night(2), night(3, "main"), night(4)]) == ["Last", "Midnight", "Midnight"]
    assert night(2, timezone=ZoneInfo("Asia/Tokyo")).commit.subject == "Early"
    assert night(1).skip
    assert "2026-05-01" in night(1).reason
    assert {night(1, ref).commit.hash for ref in ("v1", merge, merge[:8])} == {merge}


def test_a_build_is_named_as_git_names_it(run, repo, address):
    hashes = [repo.commit(f"Change {number}") for number in range(4)]
    repo.git("tag", "--annotate", "--message=Release", "1.10", hashes[1])
    repo.git("checkout", "--detach")
    proposed = repo.commit("Proposed")
    repo.git("update-ref", "refs/pull/12/head", proposed)
    repo.git("checkout", "main")
    test = spec(source={"git": address, "ref": "deleted-long-ago"})
    expected = {
        hashes[2][:7].upper(): hashes[2],
        "main~3": hashes[0],
        "HEAD^": hashes[2],
        "1.10": hashes[1],
        "1.10^": hashes[0],
        proposed: proposed,
        "refs/pull/12/head": proposed,
        "pull/12/head~1": hashes[3],
        " commit=main ": hashes[3],
    }
    assert {text: run().named(test, text).commit.hash for text in expected} == expected


def test_what_names_no_commit_is_refused(run, repo, address, tmp_path):
    repo.commit("Only", {"file": "text"})
    repo.git("tag", "a-file", repo.git("rev-parse", "HEAD:file"))
    planted = tmp_path / "planted"
    causes = {
        "mian": "no branch, tag or commit 'mian'. Did you mean 'main'",
        "master": "Did you mean 'main'",
        "origin/main": "Did you mean 'main'",
        "main~5": "no such ancestor",
        "a-file": "does not point to a commit",
        "0" * 40: "no branch, tag or commit",
        "abcdef1": "no branch, tag or commit",
        "main^{tree}": "no branch, tag or commit",
        "@{-1}": "no branch, tag or commit",
        f"$(touch${{IFS}}{planted})": "no branch, tag or commit",
        f"--output={planted}": "is not a branch",
        "main..HEAD": "is not a branch",
        "main\x1b[2J": "is not a branch",
        "app:v1": "runs in no image",
        "image=v1": "runs in no image",
        "commit=": "Write a build as",
        " ": "is empty",
    }
    for text, cause in causes.items():
        with pytest.raises(BadInput, match=cause):
            run().named(spec(source=address), text)
    assert not planted.exists()


def test_a_repository_that_is_empty_or_missing_is_refused(run, repo, address):
    with pytest.raises(BadInput, match="no commits yet"):
        run("scheduled").for_run(spec(source=address))
    with pytest.raises(BadInput, match=r"no git repository at|Check the address"):
        run("scheduled").for_run(spec(source=f"{address}-typo"))


def test_a_folder_within_a_repository_is_not_taken_for_it(run, repo):
    repo.commit("Only", {"suites/nightly.yaml": ""})
    with pytest.raises(BadInput, match=f"Did you mean '{repo.path}'"):
        run().for_run(spec(source=str(repo.path / "suites")))


def test_messages_and_authors_become_one_short_line_of_text(run, repo, address):
    repo.commit(
        "\x1b[31mRed\x1b]0;title\x07 <b>$(id)\u202e\x9b\r\nand\u2028on\n\nBody", author="E\x1bve"
    )
    repo.git("config", "i18n.commitEncoding", "latin1")
    repo.commit("Caf\udce9")
    repo.git("config", "i18n.commitEncoding", "unheard-of")
    repo.commit("Bytes \udcff")
    repo.commit("x" * 100_000, author="y" * 1000)
    repo.commit("")
    test = spec(source=address)
    builds = run().between(test, run().named(test, "HEAD~4"), run().named(test, "HEAD"))
    assert subjects(builds) == [
        "Red <b>$(id) and on",
        "Café",
        "Bytes \ufffd",
        "x" * 197 + "...",
        "",
    ]
    assert (builds[0].commit.author, len(builds[3].commit.author)) == ("Eve", 100)


@pytest.mark.parametrize(
    ("url", "link"),
    [
        ("https://github.com/org/app.git", "https://github.com/org/app/commit/abc"),
        ("git@github.com:org/app.git", "https://github.com/org/app/commit/abc"),
        ("https://bitbucket.org/org/app/", "https://bitbucket.org/org/app/commits/abc"),
        ("https://x.googlesource.com/app", "https://x.googlesource.com/app/+/abc"),
        ('https://git.example/a")b', "https://git.example/a%22%29b/commit/abc"),
        ("http://git.example/app", None),
        ("git@git.example:app", None),
        ("/srv/app", None),
    ],
)
def test_only_web_hosts_get_a_link(url, link):
    assert commit_link(url, "abc") == link


def test_a_private_repository_takes_the_token_and_keeps_no_copy(
    run, repo, server, tmp_path, monkeypatch
):
    commit, server.login = repo.commit("Private"), LOGIN
    (tmp_path / "config").write_text(f"[credential]\nhelper = store --file {tmp_path}/stored\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))

    def resolve(token):
        source = {"git": server.url(repo), "ref": commit, "token": token}
        return run("scheduled", key=str(token)).for_run(spec(source=source))

    assert resolve("env:TOKEN").commit.hash == commit
    assert not holds(tmp_path, TOKEN)
    assert not (tmp_path / "stored").exists()
    causes = {None: "give `source.token`", "env:WRONG": "WRONG holds", "env:UNSET": "is missing"}
    for token, cause in causes.items():
        with pytest.raises(BadInput, match=cause):
            resolve(token)


def test_a_server_in_trouble_is_waited_for_and_is_never_a_skip(run, repo, server):
    test, server.outages = spec(source=server.url(repo)), 3
    commit = repo.commit("Only")
    assert isinstance(run("scheduled").for_run(test), NotYet)
    with pytest.raises(TryAgain, match="503"):
        run("scheduled").for_run(test, waited=3600)
    with pytest.raises(TryAgain, match="did not answer"):
        run("backfill").for_run(test)
    assert run("scheduled").for_run(test).commit.hash == commit


@pytest.mark.parametrize("listens", [False, True])
def test_a_server_that_is_down_or_silent_is_given_up_on(tmp_path, listens):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        source = Source(git=f"http://127.0.0.1:{silent.getsockname()[1]}/app")
        with pytest.raises(TryAgain, match="did not answer"):
            GitRepository(source, home=tmp_path, timeout=0.05 if listens else 30).commit("main")


def test_the_mirror_holds_no_files_and_outlives_a_killed_git(run, repo, server, settings):
    test = spec(source=server.url(repo))
    repo.commit("First", {"weights": "large"})
    run().for_run(test)
    (mirror,) = (path for path in (settings.home / "git").iterdir() if path.is_dir())
    kinds = ["cat-file", "--batch-all-objects", "--batch-check=%(objecttype)"]
    assert repo.git("-C", mirror, *kinds) == "commit"
    for tip in list(mirror.glob("refs/tips/*")):
        tip.with_suffix(".lock").touch()
    second = repo.commit("Second")
    assert run(key="next").for_run(test).commit.hash == second


def test_a_server_that_takes_no_hash_and_no_filter_serves_too(run, repo, server):
    first, _, server.is_old = repo.commit("First"), repo.commit("Second"), True
    assert run().named(spec(source=server.url(repo)), first).commit.subject == "First"


def test_the_repository_of_a_calling_hook_is_not_read(run, repo, address, tmp_path, monkeypatch):
    commit, other = repo.commit("Ours"), Repo(tmp_path / "other")
    other.commit("Theirs")
    monkeypatch.setenv("GIT_DIR", str(other.path / ".git"))
    assert run().for_run(spec(source=address)).commit.hash == commit


@pytest.fixture
def history(repo):
    hashes = {"root": repo.commit("root"), "fork": repo.commit("fork")}
    repo.git("checkout", "-b", "side")
    hashes["side"] = repo.commit("side")
    repo.git("checkout", "--orphan", "pages")
    hashes["pages"] = repo.commit("pages")
    repo.git("checkout", "main")
    hashes |= {"main": repo.commit("main"), "merge": repo.merge("side"), "tip": repo.commit("tip")}
    return {name: at(commit) for name, commit in hashes.items()}


def test_the_commits_between_two_follow_first_parents(run, address, history):
    def between(good):
        return subjects(run().between(spec(source=address), history[good], history["tip"]))

    assert between("root") == ["root", "fork", "main", "Merge side", "tip"]
    assert between("side") == ["side", "main", "Merge side", "tip"]
    assert between("merge") == ["Merge side", "tip"]


def test_ends_that_enclose_nothing_are_refused(run, address, history):
    causes = {
        ("tip", "root"): "comes after the bad",
        ("tip", "tip"): "are the same",
        ("pages", "tip"): "unrelated",
        ("side", "main"): f"different branches.*{history['fork'].label}",
    }
    for (good, bad), cause in causes.items():
        with pytest.raises(BadInput, match=cause):
            run().between(spec(source=address), history[good], history[bad])
    with pytest.raises(BadInput, match="good build has no commit"):
        run().between(spec(source=address), Build(), history["tip"])


def test_more_than_two_thousand_commits_are_refused(run, repo):
    entry = "commit refs/heads/main\ncommitter A <a@example.com> {} +0000\ndata 0\n"
    repo.git("fast-import", stdin="".join(entry.format(10**9 + n) for n in range(2002)))
    test = spec(source=str(repo.path))
    too_far, far, tip = (run().named(test, ref) for ref in ("main~2001", "main~2000", "main"))
    assert len(run().between(test, far, tip)) == 2001
    with pytest.raises(BadInput, match="More than 2,000 commits"):
        run().between(test, too_far, tip)
