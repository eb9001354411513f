import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tpuflow.store.database import Store

RACER = """
import json, sys
import alembic.command
from tpuflow.settings import Settings
from tpuflow.store.database import Store

home, url, me = sys.argv[1:]
print("ready", flush=True)
input()
store = Store.open(Settings(home=home, database_url=url or None, realm="cloud"))
won = [store.claims.take(f"key-{n}", me, 2, 100, now=0) for n in range(10)]
print(json.dumps([store.pins.pin("image", me), won]))
"""


def test_a_full_key_refuses_until_a_slot_is_given_back(store):
    claims = store.claims
    assert [claims.take("k", holder, 2, 100, 0) for holder in "abc"] == [True, True, False]
    assert [claims.keys_held_by(holder) for holder in "ac"] == [["k"], []]
    assert Store(store.database, "emulator").claims.take("k", "c", 2, 100, 0)
    claims.give_back("k", "a")
    claims.give_back("k", "a")
    assert claims.take("k", "c", 2, 100, 0)
    assert claims.holders("k", 0) == ["b", "c"]


def test_taking_again_renews_and_an_expired_claim_is_free(store):
    claims = store.claims
    assert claims.take("k", "a", 1, 100, 0)
    assert claims.take("k", "a", 1, 200, 50)
    assert not claims.take("k", "b", 1, 300, 150)
    assert claims.take("k", "b", 1, None, 200)
    assert not claims.take("k", "a", 1, 400, 201)
    assert claims.holders("k", 1e12) == ["b"]


def test_a_lowered_limit_counts_the_slots_above_it(store):
    for holder in "abc":
        store.claims.take("k", holder, 3, 100, 0)
    store.claims.give_back("k", "a")
    assert not store.claims.take("k", "d", 2, 100, 0)


def test_racing_for_expired_slots_never_passes_the_limit(store):
    for holder in "xyz":
        store.claims.take("k", holder, 3, 10, 0)
    racers = "aabbcdefxyz"
    with ThreadPoolExecutor(len(racers)) as pool:
        won = list(pool.map(lambda holder: store.claims.take("k", holder, 3, 100, 20), racers))
    winners = {holder for holder, has_slot in zip(racers, won, strict=True) if has_slot}
    assert sorted(winners) == store.claims.holders("k", 20)
    assert 0 < len(winners) <= 3


@pytest.mark.real_clock
def test_processes_that_all_start_on_an_empty_database_agree(store_settings):
    url = store_settings.database_url
    command = [
        sys.executable,
        "-c",
        RACER,
        store_settings.home,
        url.get_secret_value() if url else "",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([*command, name], **pipes) for name in "abcd"]
    assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 4
    for racer in racers:
        print(file=racer.stdin, flush=True)
    pins, won = zip(*(json.loads(racer.communicate()[0]) for racer in racers), strict=True)
    assert len(set(pins)) == 1
    assert [sum(by_racer) for by_racer in zip(*won, strict=True)] == [2] * 10
