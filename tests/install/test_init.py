import pytest

from tests.support.programs import ROOT
from tpuflow.cli.init import init
from tpuflow.core.errors import BadInput
from tpuflow.demo.airflow import QUICK_PARSING
from tpuflow.suites import load_suite


def settings_of(project):
    lines = (project / ".env").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))


@pytest.mark.parametrize(("composer", "top"), [(False, "include"), (True, "dags")])
def test_a_project_has_dags_terraform_and_suites_that_find_their_files(tmp_path, composer, top):
    init(tmp_path, composer)
    shipped = {path.name for path in (ROOT / "dags").glob("*.py")}
    assert {path.name for path in (tmp_path / "dags").glob("*.py")} == shipped
    assert (tmp_path / "include/terraform/main.tf").is_file()
    assert (tmp_path / "include/github/tpu.yml").is_file()
    assert (tmp_path / "include/gke/role.yaml").is_file()
    assert (tmp_path / top / "workloads/jax_bench.py").is_file()
    assert load_suite(tmp_path / top / "suites/smoke.yaml").name == "smoke"
    for name in ("jax_nightly", "vllm_nightly"):
        assert load_suite(tmp_path / f"dags/{name}.yaml").name == name


def test_each_project_gets_a_private_secret_of_its_own(tmp_path):
    one, other = tmp_path / "one", tmp_path / "other"
    init(one)
    init(other)
    assert (one / ".env").stat().st_mode & 0o777 == 0o600
    for name in ("TPUFLOW_SECRET", "TPUFLOW_DEPLOYMENT"):
        assert settings_of(one)[name] != settings_of(other)[name]


def test_a_project_reads_suites_as_often_as_tpuflow_up(tmp_path):
    init(tmp_path)
    assert QUICK_PARSING.items() <= settings_of(tmp_path).items()


def test_no_file_is_replaced_and_git_ignores_the_secret(tmp_path, capsys):
    (tmp_path / ".gitignore").write_text("build")
    init(tmp_path)
    (tmp_path / "dags/suites.py").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    init(tmp_path)
    assert {path: path.read_bytes() for path in before} == before
    assert "kept   dags/suites.py" in capsys.readouterr().out
    assert (tmp_path / ".gitignore").read_text().startswith("build\n.env\n")


def test_a_file_in_the_folders_place_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(BadInput, match=r"Cannot write .*taken"):
        init(tmp_path / "taken")
