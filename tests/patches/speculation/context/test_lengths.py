"""How GL8 chooses the length of a step's blocks."""

import pytest

from genesis_kernels.lookup import rules
from genesis_lab.patches.speculation.context import _lengths
from genesis_lab.patches.speculation.context._lengths import (
    CopyRecord,
    choose_length,
    long_lengths,
    max_requests,
)

DEPTH, LENGTHS, ROW_COST = 3, (15, 31), 0.03


def after_copies(*runs, goes_on=True):
    """Returns the record of a request that copied these many tokens, four in a step."""
    record = CopyRecord()
    for run in runs:
        record.observe(1, match=0)
        for copied in range(0, run + 1, 4):
            record.observe(4, min(rules.GOOD_SCORE + copied, rules.MAX_MATCH))
    if not goes_on:
        record.observe(1, match=0)
    return record


def chosen(*records, in_flight=0, row_cost=ROW_COST):
    return choose_length([(record, in_flight) for record in records], DEPTH, LENGTHS, row_cost)


def test_the_longest_match_is_the_kernels():
    assert _lengths.MAX_MATCH == rules.MAX_MATCH


@pytest.mark.parametrize(
    ("depth", "max_drafts", "expected"),
    [(3, 31, (15, 31)), (3, 63, (15, 31, 63)), (3, 10, (10,)), (15, 31, (31,)), (15, 15, ())],
)
def test_long_lengths_lie_above_the_drafters_depth(depth, max_drafts, expected):
    assert long_lengths(depth, max_drafts) == expected


def test_long_blocks_are_for_few_requests():
    assert [max_requests(length) for length in (15, 31, 63)] == [4, 2, 1]


def test_blocks_grow_with_the_copy():
    assert chosen(CopyRecord()) == DEPTH
    lengths = [chosen(after_copies(run)) for run in range(0, 200, 4)]
    assert lengths == sorted(lengths) and set(lengths) == {DEPTH, *LENGTHS}


def test_phrases_that_keep_breaking_off_get_the_drafters_blocks():
    assert chosen(after_copies(*[0, 4] * 5)) == DEPTH


def test_an_edit_keeps_long_blocks_for_a_moment_and_new_text_ends_them():
    record = after_copies(200, 200, goes_on=False)
    assert chosen(record) > DEPTH
    for _ in range(_lengths.RESUMING_STEPS):
        record.observe(2, match=0)
    assert chosen(record) == DEPTH


def test_one_copy_does_not_make_other_requests_pay_for_its_rows():
    copying = after_copies(200)
    assert chosen(copying, CopyRecord(), CopyRecord(), CopyRecord()) < chosen(copying)


def test_dearer_rows_and_unseen_steps_shorten_the_blocks():
    record = after_copies(8)
    assert chosen(record, row_cost=0.5) < chosen(record)
    assert chosen(record, in_flight=32) < chosen(record)
