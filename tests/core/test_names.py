import re

from hypothesis import example, given
from hypothesis import strategies as st

from tpuflow.core.names import EXPIRES_LABEL, LeaseLabels, Owner, check_label

OWNERS = st.builds(Owner, deployment=st.just("d"), dag=st.text(), run=st.text(), test=st.text())
OWNER = Owner(deployment="d", dag="9.Dag", run="manual__2026-01-02T03:04:05+00:00", test="A_b" * 50)


@given(OWNERS)
@example(OWNER)
def test_any_ids_give_a_valid_name_and_labels_that_read_back(owner):
    assert re.fullmatch(r"[a-z]([a-z0-9-]{0,57}[a-z0-9])?", owner.tpu_name)
    labels = owner.labels(generation=2, request=3, expires_at=1800000000.5)
    for key, value in labels.items():
        check_label(key, value)
    assert LeaseLabels.read(labels) == LeaseLabels("d", owner.digest, 2, 3, 1800000000)


def test_ids_that_look_alike_get_different_names():
    pairs = [("a.b", "c"), ("a-b", "c"), ("A.b", "c"), ("a", ".bc"), ("a.bc", "")]
    names = {Owner(deployment="d", dag="d", run=run, test=test).tpu_name for run, test in pairs}
    assert len(names) == len(pairs)


def test_labels_that_are_partial_or_unreadable_prove_nothing():
    labels = OWNER.labels(1, 1, None)
    assert LeaseLabels.read(labels).expires_at is None
    assert LeaseLabels.read({**labels, EXPIRES_LABEL: "soon"}) is None
    assert LeaseLabels.read(dict(list(labels.items())[1:])) is None
