"""config.toml and TPUFLOW_* variables are as strict as a suite."""

import os

import pytest

from tpuflow.core.errors import BadInput
from tpuflow.settings import Settings


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TPUFLOW_")]:
        monkeypatch.delenv(name)

    def load(config="", encoding="utf-8", **given):
        (tmp_path / "config.toml").write_text(f"# Ève's\n{config}\n", encoding)
        return Settings.load(home=tmp_path, **given)

    return load


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("image_wait = 90", "Did you mean '90m' or '90s'?"),
        ("vllm_image_max_age = 3.5", "has no unit"),
        ("prices = {v6e = -1}", "v6e: must be greater than or equal to 0."),
        ("prices = {v6e = nan}", "finite"),
        ("prices = {v6e = inf}", "finite"),
        ("prices = {v6e = true}", "must be a number"),
        ("prices = {v6e-8 = 1}", "'v6e-8' is not a TPU generation."),
        ("prices = {'v6e:sopt' = 1}", "'sopt' is not a tier."),
        ("[prices]\nproject = 'p'", "Move it above [prices]."),
        ("api_timeout = inf", "finite"),
        ("poll_interval = true", "must be a number"),
        ("test_overlay = {timeout = 30}", "has no unit"),
        ("test_overlay = {tpu = [{wait = 30}]}", "has no unit"),
        ("artifacts = 'gs:/bucket'", "gs://my-bucket"),
        ("api_endpoint = 'https://tpu.localhost'", "a host and its port"),
        ("compute_endpoint = 'compute.localhost'", "starts with https://"),
        ("home = '/elsewhere'", "Set TPUFLOW_HOME."),
        ("projct = 'p'", "Did you mean 'project'?"),
        ("_env_file = 'x'", "There is no setting '_env_file'."),
    ],
)
def test_a_mistake_in_the_file_is_refused_with_its_line(load, config, message):
    with pytest.raises(BadInput, match=r"config\.toml:2: ") as refused:
        load(config)
    assert message in str(refused.value)
    assert not str(refused.value).endswith(("?.", ".."))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("IMAGE_WAIT", "90"),
        ("PRICES", '{"v6e": -1}'),
        ("PRICES", '{"v6e": NaN}'),
        ("PRICES", '{"v7": 1}'),
        ("SSH_TIMEOUT", "inf"),
        ("TEST_OVERLAY", '{"timeout": 30}'),
    ],
)
def test_a_mistake_in_a_variable_is_refused_by_name(load, monkeypatch, name, value):
    monkeypatch.setenv(f"TPUFLOW_{name}", value)
    with pytest.raises(BadInput, match=rf"^The setting .*\(TPUFLOW_{name}\) is wrong"):
        load()


def test_a_misspelt_variable_gets_a_warning(load, monkeypatch, caplog):
    for name in ("PROJCT", "TPU_PROJECT", "WORKER", "PRELOAD", "EMULATOR_URL"):
        monkeypatch.setenv(f"TPUFLOW_{name}", "1")
    load()
    assert caplog.messages == ["TPUFLOW_PROJCT is not a setting. Did you mean TPUFLOW_PROJECT?"]


def test_python_and_connections_may_give_seconds(load):
    settings = load(image_wait=90, test_overlay={"timeout": 30})
    assert (settings.image_wait, settings.test_overlay) == (90, {"timeout": 30})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_valid_file_loads_however_it_was_saved(load, encoding):
    config = """
        image_wait = 0
        api_timeout = 10
        prices = {v5e = 0, "v6e:on-demand" = 2.5}
        test_overlay = {timeout = "5m", env = {timeout = 5}}
    """
    settings = load(config, encoding)
    assert (settings.image_wait, settings.api_timeout) == (0, 10)
    assert settings.prices == {"v5e": 0, "v6e:on-demand": 2.5}
