"""Checks of which patches ran during a piece of a test."""

import contextlib
from collections.abc import Iterator

from genesis_lab.overlay import engagement


def engagement_count(patch_id: str) -> int:
    return engagement.totals().get(patch_id, 0)


@contextlib.contextmanager
def assert_engages(expected_ids: set[str]) -> Iterator[None]:
    """Asserts that exactly these patches run inside the block."""
    before = engagement.totals()
    yield
    after = engagement.totals()
    engaged_ids = {patch_id for patch_id, count in after.items() if count > before.get(patch_id, 0)}
    assert engaged_ids == expected_ids
