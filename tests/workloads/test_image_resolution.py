import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from zoneinfo import ZoneInfo

import pytest
from google.oauth2.credentials import Credentials

from tests.support.docker_registry import running_registry
from tpuflow.core.errors import BadInput, TryAgain
from tpuflow.core.images import Image, split_name
from tpuflow.engine.images import ImageResolver, NoImage, NotYet
from tpuflow.settings import Settings
from tpuflow.store.database import Store


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        running.digests = {
            tag: running.push("vllm", tag, created)
            for tag, created in {
                "nightly-20260501-aaa-111": "2026-05-01T03:00:00Z",
                "nightly-20260503-fff-222": "2026-05-03T03:00:00Z",
                "nightly-20260503-bbb-333": "2026-05-03T09:00:00Z",
                "nightly-20260520-ccc-444": "2026-05-20T03:00:00Z",
                "nightly-20269999-bad-555": "2026-05-21T03:00:00Z",
                "latest": "2026-05-20T03:00:00Z",
            }.items()
        }
        yield running


@pytest.fixture
def run(registry, tmp_path):
    settings = Settings.load(home=tmp_path, vllm_image=f"{registry.host}/vllm", image_wait="1h")
    pins = Store.open(settings).pins

    def make(kind, day, key="run"):
        secret, token = lambda secret: f"value of {secret.env}", lambda: Credentials("google-token")
        return ImageResolver(settings, date(2026, 5, day), kind, pins, key, secret, token)

    return make


@pytest.mark.parametrize("kind", ["scheduled", "backfill", "manual"])
def test_a_night_gets_its_own_newest_build(run, registry, kind):
    build = run(kind, 3).resolve(Image())
    assert (build.tag, build.stale) == ("nightly-20260503-bbb-333", False)
    assert build.reference == f"{registry.host}/vllm@{registry.digests[build.tag]}"


def test_a_scheduled_run_waits_and_then_gives_up_as_stale(run):
    assert isinstance(run("scheduled", 2).resolve(Image(), waited=3599), NotYet)
    late = run("scheduled", 2).resolve(Image(), waited=3600)
    assert isinstance(late, NoImage)
    assert not late.skip
    assert (
        "nightly-20260502-*. The latest earlier image is from 2026-05-01. Waited 1h" in late.reason
    )


def test_an_image_that_arrives_during_the_wait_is_used(run, registry):
    image = Image(name=f"{registry.host}/late", tag="{date}")
    registry.push("late", "20260501")
    assert isinstance(run("scheduled", 2).resolve(image), NotYet)
    digest = registry.push("late", "20260502")
    assert run("scheduled", 2).resolve(image, waited=60).digest == digest


@pytest.mark.parametrize("image", [Image(), Image(tag="latest")])
def test_a_backfill_skips_rather_than_run_another_nights_build(run, image):
    missing = run("backfill", 2).resolve(image)
    assert missing.skip
    assert "2026-05-02" in missing.reason


def test_a_backfill_may_use_a_plain_tag_built_by_its_night_in_its_timezone(run):
    assert run("backfill", 19).resolve(Image(tag="latest")).skip
    pacific = replace(run("backfill", 19), timezone=ZoneInfo("America/Los_Angeles"))
    assert pacific.resolve(Image(tag="latest")).built == date(2026, 5, 19)


@pytest.mark.parametrize(("day", "stale"), [(6, False), (7, True)])
def test_a_manual_run_takes_the_last_build_and_flags_an_old_one(run, day, stale):
    build = run("manual", day).resolve(Image())
    assert (build.built, build.stale) == (date(2026, 5, 3), stale)


def test_a_moving_tag_that_stopped_moving_is_stale_only_with_an_age_limit(run, registry):
    named = Image(name=f"{registry.host}/vllm")
    assert not run("scheduled", 30).resolve(named).stale
    assert run("scheduled", 30).resolve(Image(tag="latest")).stale


def test_a_run_keeps_its_digest_when_the_tag_moves(run, registry):
    image = Image(name=f"{registry.host}/moving")
    first = registry.push("moving", "latest")
    with ThreadPoolExecutor(4) as pool:
        builds = list(pool.map(run("manual", 1).resolve, [image] * 4))
    second = registry.push("moving", "latest", "2026-02-02T00:00:00Z")
    assert {build.digest for build in [*builds, run("manual", 1).resolve(image)]} == {first}
    assert run("manual", 1, key="another run").resolve(image).digest == second


def test_a_digest_is_checked_and_used_as_it_is(run, registry):
    digest = registry.digests["latest"]
    assert run("backfill", 2).resolve(Image(digest=digest)).digest == digest
    with pytest.raises(BadInput, match="has no build"):
        run("scheduled", 2).resolve(Image(digest="sha256:" + "0" * 64))


def test_a_misspelt_tag_of_a_manual_run_is_refused(run):
    with pytest.raises(BadInput, match="Did you mean 'latest'"):
        run("manual", 2).resolve(Image(tag="lastest"))


def test_a_silent_registry_is_never_a_skip(run):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        image = Image(name=f"127.0.0.1:{unanswered.getsockname()[1]}/app")
        assert isinstance(run("scheduled", 2).resolve(image), NotYet)
        with pytest.raises(TryAgain, match="did not answer"):
            run("backfill", 2).resolve(image)


@pytest.mark.parametrize(
    ("fields", "login"),
    [
        ({"name": "us-docker.pkg.dev/p/r/i"}, ("oauth2accesstoken", "google-token")),
        ({"name": "eu.gcr.io/p/i"}, ("oauth2accesstoken", "google-token")),
        ({"name": "gcr.io.example/p/i"}, None),
        ({"name": "vllm/vllm-tpu"}, None),
        ({"name": "a/b", "username": "me", "password": "env:KEY"}, ("me", "value of KEY")),
    ],
)
def test_google_tokens_go_only_to_google(run, fields, login):
    assert run("manual", 1).login(Image(**fields)) == login


def test_a_date_format_in_the_setting_picks_each_nights_build(run, registry):
    for tag in ("2026-05-01", "2026-05-03", "20260502"):
        registry.push("dashed", tag)
    dashed = {"vllm_image": f"{registry.host}/dashed", "vllm_image_tag": "{date:%Y-%m-%d}"}

    def found(kind, day):
        resolver = run(kind, day, f"{kind} {day}")
        settings = resolver.settings.model_copy(update=dashed)
        return replace(resolver, settings=settings).resolve(Image())

    assert (found("scheduled", 3).tag, found("backfill", 1).tag) == ("2026-05-03", "2026-05-01")
    assert found("manual", 2).built == date(2026, 5, 1)
    assert isinstance(found("scheduled", 2), NotYet)
    skipped = found("backfill", 2)
    assert skipped.skip
    assert "/dashed:2026-05-02. The latest earlier image is from 2026-05-01." in skipped.reason


@pytest.mark.parametrize("tag", ["nightly-{day}", "{date:%Y-%m}"])
def test_a_wrong_setting_is_named(run, tag):
    resolver = run("manual", 1)
    settings = resolver.settings.model_copy(update={"vllm_image_tag": tag})
    with pytest.raises(BadInput, match="TPUFLOW_VLLM_IMAGE_TAG"):
        replace(resolver, settings=settings).resolve(Image())


@pytest.mark.parametrize(
    ("text", "path", "tag"),
    [
        ("python:3.12", "library/python", "3.12"),
        ("vllm/vllm-tpu:nightly-{date}-*", "vllm/vllm-tpu", "nightly-{date}-*"),
        ("localhost:5000/a/b", "a/b", None),
        ("localhost:5000/a:1@sha256:" + "0" * 64, "a", "1"),
    ],
)
def test_references_are_read_as_docker_reads_them(text, path, tag):
    image = Image.model_validate(text)
    assert (split_name(image.name)[1], image.tag, str(image)) == (path, tag, text)


def mirrored(resolver, registry, mirror):
    name = f"{registry.host}/{mirror}/vllm/vllm-tpu"
    return replace(resolver, settings=resolver.settings.model_copy(update={"vllm_image": name}))


def test_the_default_image_is_followed_across_its_renaming(run, registry):
    for name, day in (("tpu", 1), ("jax", 2)):
        for tag in (f"nightly-2026050{day}-a", "latest"):
            registry.push(f"both/vllm/vllm-{name}", tag, f"2026-05-0{day}T03:00:00Z")

    def found(kind, day, **fields):
        return mirrored(run(kind, day, f"{kind} {day}"), registry, "both").resolve(Image(**fields))

    assert found("backfill", 1).name.endswith("/vllm-tpu")
    assert found("scheduled", 2).name.endswith("/vllm-jax")
    assert found("manual", 3).name.endswith("/vllm-jax")
    assert found("scheduled", 3, tag="latest").name.endswith("/vllm-jax")
    assert found("backfill", 3).skip
    assert found("backfill", 2, name=f"{registry.host}/both/vllm/vllm-tpu", tag="*-{date}-*").skip


@pytest.mark.parametrize("name", ["tpu", "jax"])
def test_the_default_image_needs_only_one_of_its_names(run, registry, name):
    registry.push(f"{name}/vllm/vllm-{name}", "nightly-20260501-a")
    assert mirrored(run("manual", 2), registry, name).resolve(Image()).name.endswith(name)
    assert isinstance(mirrored(run("scheduled", 2, "b"), registry, name).resolve(Image()), NotYet)
    with pytest.raises(BadInput, match=r"has no image .*neither/vllm/vllm-tpu"):
        mirrored(run("manual", 2), registry, "neither").resolve(Image())
