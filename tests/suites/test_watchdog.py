"""Watchdog files are read as bash reads them, and never run."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.programs import require
from tpuflow.core.errors import BadInput
from tpuflow.suites.assignments import read_assignments
from tpuflow.suites.tree import Problem
from tpuflow.tools.babysitter.watchdog import load_watchdog

BASE = "QR_NAME=a\nZONE=us-east5-b\nACCEL_TYPE=v6e-8\n"
TYPICAL = """\
#!/bin/bash
# The 7B run, Ève's
set -euo pipefail
export QR_NAME="llama-7b"   # also the node
ZONE='europe-west4-a'
ACCEL_TYPE=v5litepod-16
IS_SPOT="True"
RUN_ID="${RUN_ID:-$QR_NAME-v2}"
GITHUB_REPO="https://${GITHUB_TOKEN}@github.com/lab/train.git"
LOG="$NEVER_SET/x"
TRAIN_CMD="python train.py \\
  --mesh 2,4 --out \\$HOME/${RUN_ID}
echo 'done' # really"
"""


@pytest.fixture
def load(tmp_path):
    def load(text, script=None, encoding="utf-8", **environment):
        path = tmp_path / "runs" / "run.env"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
        if script:
            (tmp_path / "tpu_startup.sh").write_bytes(script.encode())
        return load_watchdog(path, environment)

    return load


@pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_a_typical_file_gives_the_tpu_its_metadata_and_its_secrets(load, newline, encoding):
    text = TYPICAL.replace("\n", newline)
    read = load(text, encoding=encoding, GITHUB_TOKEN="ghp_1", PROJECT_ID="p", ZONE="ignored")
    tpu = read.tpu
    assert (read.name, tpu.zones, tpu.project) == ("llama-7b", ("europe-west4-a",), "p")
    assert (tpu.tier, tpu.external_ips, tpu.runtime) == ("spot", False, "tpu-ubuntu2204-base")
    assert tpu.metadata == {
        "RUN_ID": "llama-7b-v2",
        "ACCEL_TYPE": "v5litepod-16",
        "BRANCH": "main",
        "TRAIN_CMD": "python train.py   --mesh 2,4 --out $HOME/llama-7b-v2\necho 'done' # really",
    }
    repository = "https://ghp_1@github.com/lab/train.git"
    assert read.secrets == {"GITHUB_TOKEN": "ghp_1", "GITHUB_REPO": repository}
    assert "ghp_1" not in repr(read)


PIECES = ["a", "b,c", "$SET", "${SET}", "${EMPTY:-d e}", "${EMPTY-x}", "${NO-$SET}", "${SET:+y}"]
PIECES += ["\\$", "\\\\", '\\"', "\\n", "\\\n", "#", "é", "${NO:-'q'}", '${NO:-"w"}', "$/"]
unquoted = st.lists(st.sampled_from(PIECES), max_size=4).map(lambda p: "-".join(p))
quoted = st.lists(st.sampled_from([*PIECES, " ", "\n", ";", "&"]), max_size=4).map("-".join)
words = st.one_of(
    unquoted, quoted.map('"{}"'.format), quoted.map(lambda t: f"'{t.replace(chr(39), '')}'")
)


@given(st.lists(words, max_size=3).map("-".join))
@pytest.mark.real_clock
def test_values_are_those_that_bash_gives(word):
    environment, text = {"SET": "s t", "EMPTY": ""}, f"K={word}\n"
    bash = [require("bash"), "--norc", "-c", f'{text}printf %s "$K"']
    expected = subprocess.run(bash, env=environment, capture_output=True, check=True).stdout
    assert read_assignments(text, environment)["K"].text == expected.decode()


@given(st.text("AB=\"'$`{}():-\\#; \n", max_size=30))
def test_any_text_is_read_or_refused_by_line(text):
    try:
        line = len(read_assignments(text, {})) and 1
    except Problem as problem:
        line = problem.line
    assert 0 <= line <= text.count("\n") + 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('RUN_ID="x\n$(touch ran)"', r"run.env:5: \$\(...\) would run a command"),
        ("RUN_ID=`touch ran`", "run.env:4: `...` would run"),
        ("RUN_ID=${ZONE:-$(touch ran)}", "run.env:4: .* would run"),
        ("touch ran", "run.env:4: is not a KEY"),
        ("TRAIN_CMD=python train.py", "run.env:4: TRAIN_CMD goes on after a space"),
        ('RUN_ID="open\n\n', 'run.env:4: the closing " is missing'),
        ("RUN_ID=\u201cx\u201d", "curly quote"),
        ("RUN_ID=${ZONE%-*}", "run.env:4: only"),
        ('GITHUB_REPO="https://$GITHUB_TOKEN@h"', r"run.env:4: GITHUB_REPO needs \$GITHUB_TOKEN"),
        ("IS_SPOT=maybe", "IS_SPOT must be true or false"),
        ("ZONE=us-east5b", "ZONE: .*Did you mean 'us-east5-b'"),
        ("ACCEL_TYPE=\nACCEL_TYP=v4-8", "ACCEL_TYPE: not set.* Is ACCEL_TYP meant"),
        ("A=xx\n" + "A=$A$A\n" * 40, "over the limit of 250 KiB"),
        ("A=" + "${B:-" * 50, "nests more than"),
        pytest.param("#" * 300_000, "over the limit of 256 KiB", id="large"),
    ],
)
def test_mistakes_are_named(load, line, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match=cause):
        load(BASE + line)
    assert not (tmp_path / "ran").exists()


def test_every_key_may_come_from_the_environment(load):
    read = load(
        "", QR_NAME="a", ZONE="us-east5-b", ACCEL_TYPE="v6e-8", INTERNAL_IPS="0", BRANCH="b"
    )
    assert (read.tpu.external_ips, read.tpu.tier) == (True, "on-demand")
    assert read.tpu.metadata["BRANCH"] == "b"


def test_what_expands_a_token_is_secret_however_it_got_there(load):
    more = 'AUTH="--key=$WANDB_API_KEY"\nTRAIN_CMD="fit $AUTH"\nGITHUB_REPO=https://u:pw@h/r\n'
    read = load(BASE + more + "MAX_TOKENS=9\nRUN_ID=r$MAX_TOKENS", WANDB_API_KEY="k")
    assert set(read.secrets) == {"WANDB_API_KEY", "TRAIN_CMD", "GITHUB_REPO"}
    assert set(read.tpu.metadata) == {"ACCEL_TYPE", "BRANCH", "RUN_ID"}


def test_the_nearest_startup_script_is_taken(load, tmp_path):
    assert load(BASE).script is None
    assert load(BASE, "echo up\r\n").tpu.metadata["startup-script"] == "echo up\n"
    (beside := tmp_path / "runs" / "tpu_startup.sh").write_text("echo beside")
    assert load(BASE).script == beside


def test_a_key_that_the_script_reads_must_be_set(load):
    script = '# needs no WANDB_API_KEY\nHF_TOKEN=$(curl "$URL/attributes/HF_TOKEN")\necho $RUN_ID'
    with pytest.raises(BadInput, match=r"HF_TOKEN: not set.*tpu_startup.sh reads it"):
        load(BASE, script)
    assert load(BASE + 'HF_TOKEN=""', script).tpu.metadata["HF_TOKEN"] == ""
    assert load(BASE, script, HF_TOKEN="t", WANDB_API_KEY="k").needed_secrets == ("HF_TOKEN",)


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("SPOT=true", "IS_SPOT is 'false'. Did you mean IS_SPOT?"),
        ("is_spot=true", "IS_SPOT is 'false'. Did you mean IS_SPOT?"),
        ("IS_SOPT=1", "IS_SPOT is 'false'. Did you mean IS_SPOT?"),
        ("PREEMPTIBLE=yes", "IS_SPOT is 'false'. Did you mean IS_SPOT?"),
        ("SPOT_INSTANCE=true", "IS_SPOT is 'false'. Did you mean IS_SPOT?"),
        ("TIER=spot", "IS_SPOT is 'false'. Did you mean IS_SPOT?"),
        ("PROVISIONING_MODEL=SPOT", "IS_SPOT is 'false'. Did you mean IS_SPOT?"),
        ("INTERNAL_IP=false", "INTERNAL_IPS is 'true'. Did you mean INTERNAL_IPS?"),
        ("PROJECT=lab", "PROJECT_ID is not set. Did you mean PROJECT_ID?"),
        ("branch=dev", "BRANCH is 'main'. Did you mean BRANCH?"),
    ],
)
def test_a_near_miss_of_a_key_gets_a_warning(load, line, meant):
    (warning,) = load(f"{BASE}{line}\n").warnings
    assert warning.endswith(f"run.env: {line.partition('=')[0]} has no effect, and {meant}")


@pytest.mark.parametrize(
    "lines",
    [
        "SPOT=true\nIS_SPOT=$SPOT",
        "SPOT=0",
        "SPOT=--spot\nIS_SPOT=true\nTIER=gold",
        "SPOT_PRICE=1\nHOTSPOT=true\nIS_TEST=true\nSTOP=1\nWANDB_PROJECT=x\nPROJECT_DIR=/x",
        "PYTHON_VERSION=3.11\nVERSION=2\nBATCH=8\nEXTERNAL_IPS_FILE=x\nBRANCH_POINT=9",
    ],
)
def test_other_variables_get_no_warning(load, lines):
    assert load(f"{BASE}{lines}\n").warnings == ()
