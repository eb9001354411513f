"""Plays many histories on all cores. Run it with `make soak`."""

import argparse
import os
import time
from collections import Counter
from multiprocessing import Pool

from tests.simulation.machine import MACHINES, explore

BATCH = 250
FAULTS = (3, 5, 8, 12)
#: Whose histories each batch plays, in turn.
USERS = ("tests", "tests", "tests", "watches", "commands")


def batch(seed):
    machine = MACHINES[USERS[seed % len(USERS)]]
    try:
        return explore(BATCH, FAULTS[seed % len(FAULTS)], seed, machine=machine)
    except Exception as error:
        error.add_note(f"To repeat it: --seed {seed} --histories {BATCH}")
        raise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first batch")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop early")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed - (-options.histories // BATCH))
    total, began = Counter(), time.monotonic()
    with Pool(options.processes) as pool:
        for tally in pool.imap(batch, seeds):
            total, seconds = total + tally, time.monotonic() - began
            print(f"{total['histories']:,} histories, {seconds:.0f} s", flush=True)
            if total["histories"] >= options.histories or seconds > options.minutes * 60:
                break
    spent = os.times()
    print(f"No promise was broken, in {spent.children_user + spent.children_system:.0f} CPU s.")
    for name, count in sorted(total.items()):
        print(f"{count:>9,}  {name}")


if __name__ == "__main__":
    main()
