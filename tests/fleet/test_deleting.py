"""`delete` and `recreate` on any TPU, with whatever else is broken."""

import pytest

from tests.fleet.helpers import ZONE, machines, node_path, rest, strangers_node
from tests.support.programs import require

TOKEN = "hf_not_a_real_token_0123"


@pytest.fixture
def home(tmp_path):
    (folder := tmp_path / "home").mkdir()
    return folder


@pytest.mark.parametrize("store", ["corrupt", "down"])
def test_delete_needs_no_store_and_warns_about_the_watch(control, cli, home, monkeypatch, store):
    strangers_node(control, "theirs")
    if store == "corrupt":
        (home / "tpuflow.db").write_text("This is no database." * 100)
    else:
        monkeypatch.setenv("TPUFLOW_DATABASE_URL", "postgresql://nobody@127.0.0.1:9/none")
    assert "the watch may not have been ended" in cli("delete", "theirs", "--yes").err
    assert machines(control) == {}
    assert "There is no TPU 'theirs'" in cli("delete", "theirs", "--yes", code=2).err


def test_delete_goes_ahead_when_the_spec_cannot_be_saved(control, cli, home):
    strangers_node(control, "theirs")
    (home / "deleted").touch()
    assert "will not bring it back" in cli("delete", "theirs", "--yes").err
    assert machines(control) == {}


def test_a_deleted_tpus_metadata_is_never_saved_in_clear_yet_comes_back(control, cli, home):
    strangers_node(control, "theirs", metadata={"HF_TOKEN": TOKEN, "startup-script": f": {TOKEN}"})
    cli("delete", "theirs", "--yes")
    files = [path for path in home.rglob("*") if path.is_file()]
    assert home / "deleted" in [path.parents[2] for path in files]
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []
    cli("recreate", "theirs", "--yes")
    assert rest("GET", node_path("theirs"))["metadata"]["HF_TOKEN"] == TOKEN


@pytest.mark.parametrize(
    "labels", [{f"k{n}": "v" for n in range(60)}, {"owner": "josé"}], ids=["sixty", "accented"]
)
def test_labels_that_a_suite_may_not_have_keep_nobody_from_a_live_tpu(control, cli, labels):
    require("ssh", package="openssh-client")
    strangers_node(control, "theirs", labels=labels)
    assert "hello" in cli("ssh", "theirs", "--", "echo", "hello").out
    cli("delete", "theirs", "--yes")
    cli("recreate", "theirs", "--yes")
    assert rest("GET", node_path("theirs"))["labels"] == labels


def test_a_mistyped_version_is_refused_before_the_tpu_is_deleted(control, cli):
    strangers_node(control, "theirs")
    words = ("recreate", "theirs", "--version", "v2-alpha-tpuv6", "--retry", 0.1, "--yes")
    assert f"{ZONE} offers no version 'v2-alpha-tpuv6'" in cli(*words, code=2).err
    assert control.calls("Delete*") == []


def test_retries_end_at_an_error_that_will_not_pass(control, cli):
    strangers_node(control, "theirs")
    control.fail("CreateNode", 403, message="Permission 'tpu.nodes.create' denied")
    assert "Its spec is kept" in cli("recreate", "theirs", "--retry", 0.1, "--yes", code=1).err
