import pytest

from tpuflow.core.accelerators import parse_accelerator
from tpuflow.core.errors import BadInput
from tpuflow.core.zones import parse_zone


@pytest.mark.parametrize(
    ("written", "name", "chips", "workers"),
    [
        ("v2-8", "v2-8", 4, 1),
        ("v3-32", "v3-32", 16, 4),
        ("v4-16", "v4-16", 8, 2),
        ("v5p-384", "v5p-384", 192, 48),
        ("v5e-8", "v5litepod-8", 8, 1),
        (" V6E-16 ", "v6e-16", 16, 4),
        ("v6e_1", "v6e-1", 1, 1),
    ],
)
def test_types(written, name, chips, workers):
    found = parse_accelerator(written)
    assert (found.name, found.chips, found.workers) == (name, chips, workers)


@pytest.mark.parametrize(
    ("written", "hint"),
    [
        ("v6e-15", "'v6e-16'"),
        ("v6e", "'v6e-1'"),
        ("v6e16", "'v6e-16'"),
        ("v7-8", "'tpu7x-8'"),
        ("", "Types look like"),
    ],
)
def test_a_wrong_type_gets_the_nearest(written, hint):
    with pytest.raises(BadInput, match=hint):
        parse_accelerator(written)


def test_an_unlisted_zone_must_be_allowed_and_well_formed():
    with pytest.raises(BadInput, match="allow_unlisted"):
        parse_zone("us-east9-a")
    assert parse_zone("US-East9-A", allow_unlisted=True) == "us-east9-a"
    with pytest.raises(BadInput, match="Did you mean 'us-east5-b'"):
        parse_zone("us-east5b", allow_unlisted=True)
