"""Compute Engine's own troubles, in histories written out by hand."""

from tests.simulation.scenario import KEY
from tpuflow.core.durations import HOUR, MINUTE
from tpuflow.remote import without_key


def test_a_key_that_reached_only_some_vms_of_a_borrowed_slice_is_taken_off_them(begun):
    history = begun(places="borrowed_compute", workers=4)
    history.run(HOUR, until="called")
    history.run(0.5)
    assert {KEY.public in keys for keys in history.borrowed.keys} == {True, False}
    history.mark_failed()
    history.finish()
    assert not any(KEY.public in keys for keys in history.borrowed.keys)


def test_a_key_that_is_dropped_from_one_vm_of_a_slice_is_put_back(begun):
    history = begun(places="compute", workers=4)
    history.run(10 * MINUTE)
    *others, last = history.tpu.keys
    history.tpu.change(keys=[*others, without_key(last, KEY.public)])
    assert history.finish().ended.outcome == "passed"
