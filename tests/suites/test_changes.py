"""`tpuflow run --set`."""

import pytest

from tpuflow.core.errors import BadInput
from tpuflow.suites.changes import Changes

SCRIPT = "- {name: a, timeout: 1h, env: {KEPT: 1}, secrets: {LOGIN: 'env:MINE'}}"


@pytest.fixture
def changed(load):
    return lambda *typed, test=SCRIPT: Changes.parse(typed).apply(load(test).tests[0])


def test_fields_of_the_form_and_dotted_paths_combine(changed):
    test = changed(
        "accelerator=v6e-16",
        "workers=0, 3",
        "zones=us-east5-a,us-east1-d",
        "tpu.tier=spot",
        "timeout=null",
        "keep_minutes=2",
        "model=m",
        "metrics.p99.9_ms.max=9",
        "docker_args=--cpus 2",
        "image=a/b:1",
    )
    (tpu,) = test.tpu
    assert (tpu.accelerator, tpu.zones, tpu.tier) == (
        "v6e-16",
        ("us-east5-a", "us-east1-d"),
        "spot",
    )
    assert (test.workers, test.timeout, test.keep_on_failure) == ((0, 3), None, 120)
    assert (test.env, test.metrics["p99.9_ms"].max) == ({"KEPT": "1", "MODEL": "m"}, 9)
    assert (str(test.image), test.docker_args) == ("a/b:1", ("--cpus", "2"))


def test_a_path_reaches_every_load(changed):
    served = "- {name: a, vllm: {model: m, loads: [{prompts: 1}, {prompts: 2}]}}"
    vllm = changed("vllm.model=other", "vllm.loads.rate=4", test=served).vllm
    assert (vllm.model, [(load.prompts, load.rate) for load in vllm.loads]) == (
        "other",
        [(1, 4), (2, 4)],
    )


@pytest.mark.parametrize(
    "text", ["010", "null", "", "a=b, c", "{x: [1]}", "$(id) 'q'", " {{ ds }}"]
)
def test_values_stay_as_typed(changed, text):
    assert changed(f"env.A={text}").env["A"] == text


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("hf_marker", "--set takes FIELD=VALUE"),
        ("timout=5m", "--set timout: is not a known field. Did you mean 'timeout'?"),
        ("modle=m", "Did you mean 'model'?"),
        ("keep_minute=1", "Did you mean 'keep_minutes'?"),
        ("tpu.teir=spot", "Did you mean 'tier'?"),
        ("runtime=x", "Did you mean 'tpu.runtime'?"),
        ("spot=true", "write `tier=spot`."),
        ("BATCH=8", "Did you mean 'env.BATCH'?"),
        ("timeout=5", "Did you mean '5m' or '5s'?"),
        ("timeout.x=5m", "timeout: "),
        ("tier=spott", "Did you mean 'spot'?"),
        ("accelerator=v6e8", "Did you mean 'v6e-8'?"),
        ("model=", "--set model: has no value."),
        ("tests=,", "--set tests: has no value."),
        ("name=b", "can only be changed in the file"),
        ("vllm.model=m", "is for vLLM tests"),
        ("secrets.T=hf_marker", "a secret is a reference"),
        ("env.LOGIN=hf_marker", "in both `env` and `secrets`"),
        ("env.A=\udcff", "takes UTF-8"),
        ("files=missing.py", "there is no file"),
        ("timeout=1m timeout=2m", "is given twice"),
    ],
    ids=range(21),
)
def test_bad_input_is_refused_with_a_hint(changed, typed, message):
    with pytest.raises(BadInput) as refused:
        changed(*typed.split())
    assert message in str(refused.value)
    assert "marker" not in str(refused.value)


@pytest.mark.parametrize(
    ("typed", "recorded"),
    [
        ("env.BATCH=8", "8"),
        ("env.MAX_TOKENS=8", "8"),
        ("secrets.T=env:OTHER", "env:OTHER"),
        ("env.HF_TOKEN=typed", "***"),
        ("env.COPY=is mine!", "is ***!"),
        ("run=curl -H exported-value", "curl -H ***"),
        ("run=API_KEY=typed train --hf-token typed", "API_KEY=*** train --hf-token ***"),
        ("env.REPO=https://me:typed@host/a", "https://***@host/a"),
    ],
)
def test_what_is_recorded_holds_no_secret(load, typed, recorded):
    environment = {"MINE": "mine", "GITHUB_TOKEN": "exported-value", "USE_TOKEN": "8"}
    found = Changes.parse([typed]).recorded(load(SCRIPT).tests, environment)
    assert found == {typed.partition("=")[0]: recorded}


def test_null_drops_an_image_and_a_tier(changed):
    test = Changes.parse(["image=null", "tier=null"]).apply(changed("image=a/b:1", "tier=spot"))
    assert (test.image, test.tpu[0].tier) == (None, "on-demand")
