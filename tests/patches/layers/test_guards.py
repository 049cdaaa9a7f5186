"""P31, P91 and PN11: each fault in vLLM's own layer, then its absence."""

import pytest

from genesis_lab.overlay import engagement
from genesis_lab.patches.layers import guards_demo


def test_p31_routes_to_the_best_expert_where_bf16_ties(switch_on):
    assert guards_demo.misrouted_fraction() > 0.2
    switch_on("P31")
    assert guards_demo.misrouted_fraction() == 0


@pytest.mark.parametrize(("num_groups", "tp_size"), [(33, 2), (5, 4), (1, 2)])
def test_p91_gives_every_weight_its_own_groups_scale(switch_on, num_groups, tp_size):
    assert guards_demo.wrong_scale_fraction(num_groups * 128, tp_size=tp_size) > 0.2
    switch_on("P91")
    assert guards_demo.wrong_scale_fraction(num_groups * 128, tp_size=tp_size) == 0


def test_p91_leaves_whole_groups_alone_and_rejects_a_split_that_no_kernel_takes(switch_on):
    switch_on("P91")
    counts_before = engagement.totals()
    assert guards_demo.wrong_scale_fraction(4 * 128) == 0 and engagement.totals() == counts_before
    with pytest.raises(ValueError, match="another --tensor-parallel-size"):
        guards_demo.wrong_scale_fraction(3 * 128, tp_size=8)


def test_pn11_fixes_the_gates_when_head_counts_are_equal(switch_on):
    assert guards_demo.gate_error(2, 4) < 1e-6 < 0.01 < guards_demo.gate_error(4, 4)
    switch_on("PN11")
    assert guards_demo.gate_error(4, 4) < 1e-6
