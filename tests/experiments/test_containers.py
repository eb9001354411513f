"""Trials in containers: a real registry and real SSH, with stand-ins for Docker and vLLM."""

import pytest

from tests.experiments.conftest import Lab
from tests.support.docker import StandIns
from tests.support.docker_registry import running_registry
from tpuflow.emulator import Emulator

pytestmark = pytest.mark.real_clock


@pytest.fixture
def lab(tmp_path, monkeypatch):
    stand_ins, shared = StandIns(tmp_path / "bin"), tmp_path / "bin"
    with (
        running_registry(tmp_path) as registry,
        Emulator(operation_seconds=0.05, share=[shared], worker_path=[shared]) as emulator,
    ):
        own = {"TPUFLOW_HOME": str(tmp_path / "home"), "TPUFLOW_POLL_INTERVAL": "0.2"}
        for name, value in (emulator.env | own).items():
            monkeypatch.setenv(name, value)
        made = Lab(emulator, tmp_path, shared)
        made.registry, made.stand_ins = registry, stand_ins
        yield made
        assert made.left() == []


def test_image_tags_are_bisected_by_date_each_in_a_container_of_its_own(lab):
    tags = [f"nightly-2026010{day}" for day in range(1, 6)]
    digests = [lab.registry.push("app", t, f"2026-01-0{t[-1]}T00:00:00Z") for t in tags]
    (lab.shared / "bad").write_text("\n".join(digests[3:]))
    spec = '"${TPUFLOW_OUTPUT%%/tpuflow-leases/*}"/.docker*/containers/"$IN_CONTAINER"/spec'
    job = f'test "$(grep -cFf "$SHARED/bad" {spec})" = 0'
    image = f"{lab.registry.host}/app:nightly-{{date}}"
    lab.write([{"name": "t", "image": image, "run": job}])

    done = lab.call("bisect", "--good", tags[0], "--bad", tags[-1], "--json")
    assert done.json["culprit"] == tags[3], done.stderr
    verbs = [call[0] for call in lab.stand_ins.calls("docker")]
    assert verbs.count("run") == done.json["runs"]


def test_vllm_tests_share_a_setup_and_its_container_but_not_a_server(lab):
    lab.registry.push("vllm", "latest")
    defaults = {"image": f"{lab.registry.host}/vllm", "setup": 'echo x >> "$SHARED/setups"'}
    defaults["tpu"] = {"accelerator": "v6e-4", "zones": "us-east5-b"}
    tests = [
        {"name": name, "vllm": {"model": name, "loads": [{"prompts": 2}]}, "env": {"CHIPS": chips}}
        for name, chips in (("first", 4), ("few-chips", 1), ("last", 4))
    ]
    lab.write(tests, defaults, share_tpu=True)

    results = lab.call("run", "--json").json
    assert [result["outcome"] for result in results] == ["passed", "error", "passed"]
    assert lab.lines("setups") == ["x"]
    served = [call["argv"][2] for call in lab.stand_ins.calls("vllm") if call["argv"][1] == "serve"]
    assert served == ["first", "last"]
    assert [call[0] for call in lab.stand_ins.calls("docker")].count("run") == 1
