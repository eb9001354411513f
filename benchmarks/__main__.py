"""Every benchmark, one after the other. A missed target does not stop the rest.

    python -m benchmarks

It needs an otherwise idle machine, and gcloud, PostgreSQL and the Kubernetes programs on PATH.
"""

import subprocess
import sys
import time

#: Runs the command that follows it with the `--url` of a new, private database.
ON_POSTGRES = "tests.support.postgres"
COMMANDS = (
    "benchmarks.overhead",
    "benchmarks.scheduler",
    "benchmarks.sharing",
    "benchmarks.recovery",
    "benchmarks.leases",
    "benchmarks.channels",
    "benchmarks.parsing",
    "benchmarks.bounded_logs",
    "benchmarks.fleet",
    "benchmarks.detector",
    "benchmarks.detector --series 3000 --no-otava",
    "benchmarks.strategies",
    "benchmarks.store",
    f"{ON_POSTGRES} benchmarks.store",
    "benchmarks.importing",
    f"{ON_POSTGRES} benchmarks.importing",
    "benchmarks.page",
    f"{ON_POSTGRES} benchmarks.page",
)


def passes(command: str) -> bool:
    print(f"\n## python -m {command}", flush=True)
    began = time.monotonic()
    status = subprocess.call([sys.executable, "-u", "-m", *command.split()])
    print(f"(exit status {status}, after {time.monotonic() - began:.0f} s)", flush=True)
    return status == 0


if __name__ == "__main__":
    if missed := [command for command in COMMANDS if not passes(command)]:
        sys.exit(f"\nFailed, or missed a target: {'; '.join(missed)}")
