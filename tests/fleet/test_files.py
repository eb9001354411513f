from collections import Counter

import pytest

from tests.support.programs import ROOT
from tpuflow.core.errors import BadInput
from tpuflow.core.zones import ZONES, expand_zone, short_zone
from tpuflow.tools.fleet.file import load_fleet
from tpuflow.tools.fleet.report import HostResult, Report
from tpuflow.tools.fleet.spec import with_index

EXAMPLE = ROOT / "include/fleets/example.yaml"
GOOD = """\
name: crawl
groups:
  - name: t
    range: 0-3
    zone: us-east5-b
    tpu:
      accelerator: v6e-8
  - name: w
    range: 0-1
    zone: us-east5-b
    vm:
      machine_type: e2-small
"""


def test_the_example_has_130_plain_tpus_of_two_types_in_five_zones_and_24_vms():
    fleet = load_fleet(EXAMPLE)
    hosts = fleet.select("tpu-host")
    assert [host.name for host in hosts] == [f"tpu-host-{index:03}" for index in range(130)]
    assert Counter(host.group.tpu.accelerator for host in hosts) == {"v6e-8": 86, "v5litepod-8": 44}
    assert len({host.zone for host in hosts}) == 5
    assert not any(host.group.tpu.queued for host in hosts)
    assert [host.name for host in fleet.select("worker")] == [f"worker-{i:03}" for i in range(24)]


@pytest.mark.parametrize(
    ("choice", "indices"),
    [
        ({"count": 3}, [0, 1, 2]),
        ({"count": 3, "offset": 30}, [30, 31, 32]),
        ({"count": 50, "offset": 128}, [128, 129]),
        ({"offset": 129}, [129]),
        ({"only": "7, 3,10-12"}, [3, 7, 10, 11, 12]),
        ({"only": range(2)}, [0, 1]),
    ],
)
def test_hosts_are_selected_by_index(choice, indices):
    assert [host.index for host in load_fleet(EXAMPLE).select("tpu-host", **choice)] == indices


@pytest.mark.parametrize(
    ("choice", "complaint"),
    [
        ({"only": "3,130"}, "No host has the index 130"),
        ({"only": ""}, "not an index"),
        ({"only": []}, "not an index"),
        ({"only": "9-3"}, "Did you mean 3-9"),
        ({"only": "0-999999"}, "limit of 2,000"),
        ({"offset": 500}, "No host has the index 500"),
        ({"count": 0}, "at least 1"),
        ({"count": 1, "only": "1"}, "either"),
        ({"group": "workers"}, "Did you mean 'worker'"),
    ],
)
def test_a_wrong_selection_is_refused_rather_than_widened(choice, complaint):
    with pytest.raises(BadInput, match=complaint):
        load_fleet(EXAMPLE).select(**choice)


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("v6e-8", "v6e-9", r":7: groups\[0\].tpu.accelerator: .*Did you mean 'v6e-8'"),
        ("us-east5-b", "us-east5-z", r":5: groups\[0\].zone: .*not a known zone"),
        ("0-3", "0..3", r":4: groups\[0\].range: .*not an index"),
        ("machine_type", "machinetype", r":12: .*Did you mean 'machine_type'"),
        ("name: w", "name: t", ":2: groups: t-000 is in two groups"),
        ("accelerator: v6e-8", "zones: [us-east5-a]", ":6: .*a group has a `zone`"),
        ("    tpu:\n      accelerator: v6e-8\n", "", ":3: .*either `tpu` or `vm`"),
        ("groups:", "secrets: {TOKEN: hunter2}\ngroups:", ":2: secrets.TOKEN: .*never a value"),
        ("groups:", "expires: 1d\ngroups:", "the sweeper deletes no VM"),
        ("e2-small", "e2-small\n      labels: {tpuflow-owner: x}", ":13: .*tpuflow's own"),
        (GOOD, "", ":1: must be a map"),
    ],
)
def test_a_mistake_is_named_by_file_and_line(tmp_path, right, wrong, complaint):
    (tmp_path / "f.yaml").write_text(GOOD.replace(right, wrong, 1))
    with pytest.raises(BadInput, match=f"f.yaml.*{complaint}"):
        load_fleet(tmp_path / "f.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "f.yaml").write_text(EXAMPLE.read_text(), encoding=encoding, newline="\r\n")
    assert load_fleet(tmp_path / "f.yaml") == load_fleet(EXAMPLE)


def test_only_the_index_is_substituted():
    others = "${HOME} ${index} {a,b} {} {{x}} awk '{print $1}' %s"
    assert with_index(f"s{{index}}-{{index}} {others}", 7) == f"s7-7 {others}"


def test_every_zone_has_an_abbreviation_of_its_own():
    assert [expand_zone(short) for short in ("euw4a", "usc1f", "asne1b")] == [
        "europe-west4-a",
        "us-central1-f",
        "asia-northeast1-b",
    ]
    assert [expand_zone(short_zone(zone)) for zone in ZONES] == ZONES


def test_the_summary_groups_equal_answers_and_names_each_failure():
    def result(index, code, output):
        about = {"name": f"t-{index:03}", "index": index, "zone": "z"}
        return HostResult(not code, f"exit {code}", output, code, **about)

    bad = {0: (3, "\x1b[31mno disk\x1b[0m\x07\n"), 4: (0, "odd\n")}
    report = Report(tuple(result(i, *bad.get(i, (0, "fine\n"))) for i in range(7)))
    assert report.summary().splitlines() == [
        "t-001..003, t-005..006: exit 0",
        "    fine",
        "t-004: exit 0",
        "    odd",
        "FAILED t-000: exit 3",
        "    no disk\ufffd",
        "6 of 7 ok. Failed: t-000.",
    ]
