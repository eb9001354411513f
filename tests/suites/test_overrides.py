from pathlib import Path

import pytest

from tpuflow.core.errors import BadInput
from tpuflow.core.tpu import Tpu
from tpuflow.suites import make_lease, make_test
from tpuflow.suites.overrides import Overrides, with_overlay
from tpuflow.workloads import build_job

TPU = {"accelerator": "v6e-4", "zones": "us-east5-b", "tier": "reserved", "reservation": "r"}
BORROWED = {"existing": "mine", "zones": "us-east5-b"}
PRIVATE = {"name": "private.example/a", "tag": "1", "username": "me", "password": "env:P"}


def spec(**fields):
    work = {} if "vllm" in fields else {"run": "true"}
    return make_test({"name": "t", "tpu": TPU, **work, **fields}, Path())


def apply(test, **params):
    return Overrides.parse(params).apply(test)


def test_an_empty_form_changes_nothing():
    test = spec(vllm={"model": "m"}, image=PRIVATE, timeout="5m", secrets={"A": "env:B"})
    form = {"tests": [], "model": " ", "zones": [""], "tier": "", "image": None, "foreign": 1}
    assert apply(test, **form) == (test, {})


def test_what_is_already_so_is_not_a_change():
    same = {"model": "m", "accelerator": "V6E-4", "zones": "US-EAST5-B", "tier": "Reserved"}
    test, changed = apply(spec(vllm={"model": "m"}), **same, tests="t", keep_minutes="30")
    assert (changed, test.keep_on_failure) == ({}, 1800)


def test_the_tpu_changes_without_what_no_longer_fits():
    lease = make_lease({"tpu": {**TPU, "runtime": "v2-alpha-tpuv6e", "network": "n"}})
    lease, changed = apply(lease, accelerator="v5e-8", zones="us-east1-c, us-east1-d", tier="spot")
    zones = ["us-east1-c", "us-east1-d"]
    assert lease.tpu == (Tpu(accelerator="v5e-8", zones=zones, tier="spot", network="n"),)
    assert changed == {"accelerator": "v5litepod-8", "zones": ", ".join(zones), "tier": "spot"}


def test_borrowing_replaces_every_place():
    test, changed = apply(spec(tpu=[TPU, {**TPU, "accelerator": "v6e-8"}]), existing="mine")
    assert (test.tpu, changed) == ((Tpu(**BORROWED),), {"existing": "mine"})


def test_a_type_replaces_a_borrowed_tpu_but_a_tier_does_not():
    assert apply(spec(tpu=BORROWED), tier="spot") == (spec(tpu=BORROWED), {})
    test, changed = apply(spec(tpu=BORROWED), accelerator="v6e-8")
    assert (test.tpu[0].existing, changed) == (None, {"accelerator": "v6e-8"})


def test_a_model_reaches_a_script_as_data():
    test, changed = apply(spec(), model="$(touch x); {{ ds }}")
    [step] = build_job(test, None).steps
    assert (step.script, step.env["MODEL"]) == ("true", changed["model"])
    assert changed == {"model": "$(touch x); {{ ds }}"}


@pytest.mark.parametrize(
    ("image", "expected", "user"),
    [
        (":2", "private.example/a:2", "me"),
        ("private.example/b", "private.example/b", "me"),
        ("other.example/a:1", "other.example/a:1", None),
    ],
)
def test_a_login_stays_with_its_registry(image, expected, user):
    test, changed = apply(spec(image=PRIVATE), image=image)
    assert (changed, test.image.username) == ({"image": expected}, user)


def test_an_image_replaces_an_environment_on_the_host():
    test, _ = apply(spec(vllm={"model": "m", "venv": "env"}), image=":latest")
    assert (test.vllm.venv, test.container.tag) == (None, "latest")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"accelerator": "v6e-16"}, "runs on one host"),
        ({"accelerator": "v6e-9"}, "Did you mean 'v6e-8'"),
        ({"zones": ["us-east5-z"]}, "not a known zone"),
        ({"tier": "cheap"}, "not a tier"),
        ({"model": "--help"}, "vllm.model"),
        ({"image": "a b"}, "not an image name"),
        ({"existing": "a;b"}, "existing"),
        ({"existing": "a", "accelerator": "v6e-8"}, "as it is"),
        ({"keep_minutes": 10**6}, "keep_minutes"),
    ],
)
def test_the_result_is_validated_again(params, message):
    with pytest.raises(BadInput, match=message):
        apply(spec(vllm={"model": "m"}), **params)


def test_a_bare_tag_needs_an_image_to_belong_to():
    with pytest.raises(BadInput, match="needs a `name`"):
        apply(spec(), image=":2")


def test_selecting_tests():
    overrides = Overrides.parse({"tests": "small\nlarge"})
    assert [overrides.selects(name) for name in ("small", "other")] == [True, False]
    assert Overrides().selects("any")
    with pytest.raises(BadInput, match=r"no test 'large'\. Did you mean 'larger'"):
        overrides.check_tests(["small", "larger"])


def test_a_deployments_overlay_merges_and_counts_as_a_change():
    test = spec(vllm={"model": "m", "tensor_parallel": 2}, image="a/b")
    changed, how = with_overlay(test, {"vllm": {"venv": "env"}, "tpu": {"zones": "us-east5-b"}})
    assert (changed.vllm.tensor_parallel, changed.container) == (2, None)
    assert how == {"test_overlay": "vllm, image"}
    assert with_overlay(test, {"vllm": {"model": "m"}}) == (test, {})
    with pytest.raises(BadInput, match="'test_overlay', timout"):
        with_overlay(test, {"timout": "1m"})


def test_another_type_stays_on_compute_engine_if_the_test_sizes_its_boot_disk():
    tpu = {"accelerator": "tpu7x-8", "zones": "us-central1-c"}
    sized, _ = apply(spec(tpu={**tpu, "boot_disk_gb": 900}), accelerator="v6e-8")
    plain, _ = apply(spec(tpu=tpu), accelerator="v6e-8")
    assert (sized.tpu[0].provisioning, plain.tpu[0].provisioning) == ("compute", "queued")
