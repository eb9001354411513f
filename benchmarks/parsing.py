"""How much longer a 200-test suite takes to parse than an empty DAG, each in a fresh process."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tpuflow.demo.airflow import outside_environment

TESTS, REPEATS, TARGET = 200, 5, 2.0
EMPTY = "from airflow.sdk import DAG\ndag = DAG('empty')\n"
SUITE = """\
from pathlib import Path
from tpuflow import suite_dags
(dag,) = suite_dags(Path(__file__).parent)  # airflow
"""
PARSE = """
import sys, time
from airflow.dag_processing.dagbag import DagBag
start = time.perf_counter()
bag = DagBag(sys.argv[1])
assert len(bag.dags) == 1 and not bag.import_errors, bag.import_errors
print(time.perf_counter() - start, sum(len(dag.tasks) for dag in bag.dags.values()))
"""


def parse(path: Path) -> tuple[float, int]:
    env = {**outside_environment(), "AIRFLOW_HOME": str(path.parent / "airflow")}
    printed = subprocess.check_output([sys.executable, "-c", PARSE, path], env=env, text=True)
    seconds, tasks = printed.split()[-2:]
    return float(seconds), int(tasks)


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "big.yaml").write_text(
            "name: big\ndefaults: {tpu: {accelerator: v6e-16, zones: us-east5-b}, timeout: 30m}\n"
            "tests:\n" + "".join(f"  - {{name: t{n}, run: echo {n}}}\n" for n in range(TESTS))
        )
        medians = {}
        for name, code in (("empty", EMPTY), ("suite", SUITE)):
            (folder / f"{name}.py").write_text(code)
            runs = [parse(folder / f"{name}.py") for _ in range(REPEATS)]
            medians[name] = statistics.median(seconds for seconds, _ in runs)
            print(f"{name}: {medians[name]:.2f} s, {runs[0][1]} tasks")
    print(f"over an empty DAG: {medians['suite'] - medians['empty']:.2f} s (target {TARGET:g} s)")
    return int(medians["suite"] - medians["empty"] > TARGET)


if __name__ == "__main__":
    sys.exit(main())
