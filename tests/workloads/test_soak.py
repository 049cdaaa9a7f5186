import pytest

from genesis_lab.workloads import soak


def make_cycles(memory, speeds):
    return [
        soak.Cycle(seconds, memory_mib, speed)
        for seconds, (memory_mib, speed) in enumerate(zip(memory, speeds, strict=True))
    ]


@pytest.mark.parametrize(
    ("memory", "speeds", "error", "faults"),
    [
        ([900, 1099, 1000], [10, 5, 8], None, []),
        ([900, 1100, 1000], [10, 10, 10], None, ["memory grew by 200 MiB"]),
        ([900, 900, 900], [10, 10, 7.9], None, ["speed fell to 79% of its start"]),
        ([], [], "it died", ["it died"]),
    ],
)
def test_what_fails_a_soak(memory, speeds, error, faults):
    assert soak.failure_reasons(make_cycles(memory, speeds), error) == faults
