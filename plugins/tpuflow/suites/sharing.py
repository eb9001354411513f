"""Which of a suite's tests take turns on one TPU."""

from collections.abc import Sequence

from tpuflow.core.experiments import MOST_TESTS_ON_A_TPU
from tpuflow.core.names import slug
from tpuflow.workloads.spec import TestSpec


def by_lease(tests: Sequence[TestSpec], *, share_tpu: bool) -> dict[str, list[TestSpec]]:
    """The tests of each lease, by its name. A test that has a TPU to itself gives it its own."""
    groups: list[list[TestSpec]] = []
    filling: dict[str, list[TestSpec]] = {}
    for test in tests:
        key = repr([tpu.model_dump() for tpu in test.tpu]) if share_tpu else test.name
        if len(filling.get(key, ())) in (0, MOST_TESTS_ON_A_TPU):
            filling[key] = []
            groups.append(filling[key])
        filling[key].append(test)
    taken = {test.name.replace(".", "_") for test in tests}
    return {(_free_name(g[0], taken) if len(g) > 1 else g[0].name): g for g in groups}


def _free_name(test: TestSpec, taken: set[str]) -> str:
    """It does not depend on the tests' names or zones, so that most edits leave it as it is."""
    stem = name = f"shared-{slug(test.tpu[0].existing or test.tpu[0].accelerator or '')}"
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    taken.add(name)
    return name
