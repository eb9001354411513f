"""Plays many histories on all cores. Run it with `make soak`."""

import argparse
import os
import time
from collections import Counter
from functools import partial
from multiprocessing import Pool

from tests.simulation.machine import MACHINES, explore

BATCH = 250
FAULTS = (3, 5, 8, 12)
#: Whose histories each batch plays, in turn.
USERS = ("tests", "tests", "tests", "tests", "watches", "commands", "experiments")


def batch(seed, user=None):
    machine = MACHINES[user or USERS[seed % len(USERS)]]
    try:
        return explore(BATCH, FAULTS[seed % len(FAULTS)], seed, machine=machine)
    except Exception as error:
        only = f" --only {user}" if user else ""
        error.add_note(f"To repeat it: --seed {seed} --histories {BATCH}{only}")
        raise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first batch")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop early")
    parser.add_argument("--only", choices=MACHINES, help="play no other user of the loop")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed - (-options.histories // BATCH))
    total, began = Counter(), time.monotonic()
    with Pool(options.processes) as pool:
        for tally in pool.imap(partial(batch, user=options.only), seeds):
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
