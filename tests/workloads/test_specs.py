import pytest
from pydantic import ValidationError

from tpuflow.workloads.spec import TestSpec

TPU = {"accelerator": "v6e-4", "zones": "us-east5-b"}
TPU7X = {"accelerator": "tpu7x-8", "zones": "us-central1-c"}
VLLM = {"model": "m"}


def spec(tpu=(), **fields):
    work = {} if "vllm" in fields else {"run": "true"}
    return TestSpec(**{"name": "t", "tpu": {**TPU, **dict(tpu)}, **work, **fields})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"run": [" ", "\n"]}, "runs nothing"),
        ({"run": "a\0"}, "NUL"),
        ({"timeout": "0s"}, "longer than zero"),
        ({"workers": 1}, "workers 0 to 0"),
        ({"env": {"TPUFLOW_OUTPUT": "x"}}, "set by tpuflow"),
        ({"env": {"A": "x"}, "secrets": {"A": "env:A"}}, "both `env` and `secrets`"),
        ({"secrets": {"A": {"env": "a", "variable": "b"}}}, "a secret is a reference"),
        ({"metrics": {"m": {"min": 2, "max": 1}}}, "is above"),
        ({"metrics": {"m": {"max": "nan"}}}, "finite"),
        ({"metrics": {"m": {"percent": 5}}}, "needs `better"),
        ({"metrics": {"m": {"regex": "loss"}}}, "needs a group"),
        ({"metrics": {"m": {"regex": "(a{99999999999})"}}}, "not a regular expression"),
        ({"tpu": {"accelerator": None}}, "needs `accelerator`"),
        ({"tpu": {"accelerator": "v9-8", "allow_unlisted": True}}, "needs `runtime`"),
        ({"tpu": {"reservation": "r"}}, "tier: reserved"),
        ({"tpu": {"slices": 2, "tier": "preemptible"}}, "only a queued resource"),
        ({"tpu": {"accelerator": "v6e-16", "disks": "data"}}, "read-only"),
        ({"tpu": {"labels": {"tpuflow-owner": "me"}}}, "tpuflow's own"),
        ({"tpu": {"labels": {"team": "ML Infra"}}}, "ml-infra"),
        ({"docker_args": "--init"}, "no `image`"),
        ({"image": {"name": "a", "username": "me"}}, "both `username` and `password`"),
        ({"image": "a:{day}"}, "not a tag"),
        ({"image": "a@sha256:12"}, "not a digest"),
        ({"image": {"tag": "1"}}, "needs a `name`"),
        ({"vllm": VLLM, "run": "a"}, "both `run` and `vllm`"),
        ({"vllm": VLLM, "tpu": {"accelerator": "v6e-16"}}, "one host, and this v6e-16 has 4"),
        ({"vllm": VLLM, "tpu": {"slices": 2}}, "one host"),
        ({"vllm": {**VLLM, "tensor_parallel": 8}}, "only 4 chip"),
        ({"vllm": {**VLLM, "tensor_parallel": 16}, "tpu": TPU7X}, "4 chip.*with 8 devices"),
        ({"vllm": {**VLLM, "venv": "v"}, "image": "a"}, "Keep one"),
        ({"vllm": {**VLLM, "loads": []}}, "measures nothing"),
        ({"vllm": {**VLLM, "loads": [{}, {"warmups": 1}]}}, "two loads are called"),
        ({"vllm": {**VLLM, "client_args": "--num_prompts=5"}}, "use the load's `prompts`"),
        ({"vllm": {**VLLM, "server_args": "--a 'b"}}, "no closing quotation"),
        ({"vllm": {**VLLM, "model_cache": "s3://b"}}, "neither a gs://"),
        ({"vllm": {**VLLM, "accuracy": {"min": 75}}}, "less than or equal to 1"),
    ],
)
def test_what_cannot_work_is_refused(fields, message):
    with pytest.raises(ValidationError, match=message):
        spec(**fields)


def test_a_spec_survives_being_stored():
    test = spec(
        vllm={**VLLM, "loads": {"rate": 2}, "server_args": "--a 'b c'", "accuracy": {"min": 0.5}},
        image={"name": "a/b", "username": "me", "password": "variable:p", "wait": "1h"},
        stall={"timeout": "5m"},
        secrets={"A": "connection:c"},
    )
    assert TestSpec.model_validate_json(test.model_dump_json()) == test
    assert test.vllm.server_args == ("--a", "b c")
