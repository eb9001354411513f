"""How soon after a preemption the first recovery call arrives.

    python -m benchmarks.recovery [--tpus 6]

`tpuflow babysit` runs at default settings, with a job. The baseline is a bash loop that asks the
real gcloud every 60 s. Both watch spot queued resources on one emulator, one process to a TPU.
Preemptions are spread evenly over the loop's 60 s, and each hits one TPU of either side.
"""

import argparse
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from tpuflow.demo.client import wait_until
from tpuflow.emulator import Emulator

TARGET, PERIOD, PATIENCE = 10, 60, 600
ZONE = "us-east5-b"
WATCHDOG = f"""
qr() {{ gcloud --quiet compute tpus queued-resources "$1" "$NAME" --zone {ZONE} "${{@:2}}"; }}
while true; do
    case $(qr describe --format='value(state.state)') in
        SUSPENDED | FAILED) qr delete --force ;&
        "") qr create --node-id "$NAME" --accelerator-type v6e-1 --runtime-version v2 --spot ;;
    esac
    touch "$HOME/$NAME.asleep"
    sleep {PERIOD}
done
"""


@contextmanager
def running(command: list[str], env: dict[str, str]) -> Iterator[None]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, env=env, stdout=quiet, stderr=quiet, start_new_session=True
    ) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGTERM)


def start(stack: ExitStack, emulator: Emulator, home: Path, index: int) -> None:
    env = {**emulator.env, "PATH": os.environ["PATH"], "HOME": str(home), "NAME": f"loop-{index}"}
    env |= {"CLOUDSDK_CONFIG": str(home / "gcloud"), "TPUFLOW_HOME": str(home / "tpuflow")}
    file = home / f"{index}.env"
    file.write_text(f"QR_NAME=ours-{index}\nZONE={ZONE}\nACCEL_TYPE=v6e-1\nIS_SPOT=true\n")
    babysit = [sys.executable, "-m", "tpuflow", "babysit", str(file), "--run", "sleep 86400"]
    stack.enter_context(running(babysit, env))
    stack.enter_context(running(["bash", "-c", WATCHDOG], env))


def is_training(emulator: Emulator, name: str) -> bool:
    ready = any(
        n["name"] == name and n["state"] == "READY" for n in emulator.control.state()["nodes"]
    )
    return ready and any(p["command"] == "sleep 86400" for p in emulator.control.processes(name))


def first_recovery_call(emulator: Emulator, name: str, since: float) -> float | None:
    calls = emulator.control.calls("Delete*") + emulator.control.calls("Create*")
    times = [c["time"] for c in calls if c["resource"].endswith(name) and c["time"] > since]
    return min(times) - since if times else None


def measure(tpus: int) -> dict[str, list[float]]:
    with Emulator() as emulator, tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        home = Path(folder)
        for index in range(tpus):
            start(stack, emulator, home, index)
        for index in range(tpus):
            wait_until(partial(is_training, emulator, f"ours-{index}"), "the job", PATIENCE)
            wait_until((home / f"loop-{index}.asleep").exists, "the loop", PATIENCE)
        preempted: dict[str, float] = {}
        due = set(range(tpus))
        while due:
            for index in list(due):
                slept = time.time() - (home / f"loop-{index}.asleep").stat().st_mtime
                if 0 <= slept - PERIOD * (index + 0.5) / tpus < 2:
                    due.remove(index)
                    for name in (f"ours-{index}", f"loop-{index}"):
                        preempted[name] = time.time()
                        emulator.control.preempt(name)
            time.sleep(0.1)
        seconds: dict[str, list[float]] = {"ours": [], "loop": []}
        for name, at in preempted.items():
            taken = wait_until(partial(first_recovery_call, emulator, name, at), name, PATIENCE)
            seconds[name.partition("-")[0]].append(taken)
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tpus", type=int, default=6, help="on each side")
    arguments = parser.parse_args()
    if not shutil.which("gcloud"):
        sys.exit("The baseline needs gcloud on the PATH.")
    seconds = measure(arguments.tpus)
    print(f"Seconds to the first recovery call, at a load average of {os.getloadavg()[0]:.1f}")
    for side, title in (("ours", "tpuflow babysit"), ("loop", f"{PERIOD} s gcloud loop")):
        mean, least, most = (figure(seconds[side]) for figure in (statistics.mean, min, max))
        print(f"{title:18} mean {mean:5.1f}  min {least:5.1f}  max {most:5.1f}")
    if max(seconds["ours"]) > TARGET:
        sys.exit(f"Missed the target of {TARGET} s.")


if __name__ == "__main__":
    main()
