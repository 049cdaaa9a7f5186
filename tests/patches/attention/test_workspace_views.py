"""P99 beside vLLM's own workspace manager."""

import weakref

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from genesis_lab.overlay import engagement
from genesis_lab.patches.attention import workspace_views

SCRATCH = ((2, 300), torch.float32), ([5], torch.int64)


@pytest.fixture
def manager_classes(switch_on, monkeypatch):
    """Returns stock's class, and the patched one."""
    from vllm.v1.worker.workspace import WorkspaceManager

    names = "get_simultaneous", "_ensure_workspace_size"
    originals = {name: getattr(WorkspaceManager, name) for name in names}
    for name, original in originals.items():
        monkeypatch.setattr(WorkspaceManager, name, original)
    monkeypatch.setattr(torch.accelerator, "empty_cache", lambda: None)
    switch_on("P98")
    return type("Stock", (WorkspaceManager,), originals), WorkspaceManager


def test_stock_cuts_new_views_each_time_and_p99_does_not(manager_classes):
    before = engagement.totals().get("P99", 0)
    for manager_class, reused in zip(manager_classes, (False, True), strict=True):
        manager = manager_class(torch.device("cpu"))
        first = manager.get_simultaneous(*SCRATCH)
        second = manager.get_simultaneous(*SCRATCH)
        assert [a is b for a, b in zip(first, second, strict=True)] == [reused, reused]
    assert engagement.totals()["P99"] == before + 1


def test_an_outgrown_buffer_is_freed_and_the_cache_is_bounded(manager_classes):
    manager = manager_classes[1](torch.device("cpu"))
    manager.get_simultaneous(*SCRATCH)
    outgrown = weakref.ref(manager._current_workspaces[0])
    manager.get_retained("tail", (10**5,), torch.uint8)
    assert outgrown() is None
    for size in range(1, 1000):
        manager.get_simultaneous(((size,), torch.uint8))
    assert len(manager.genesis_views) <= workspace_views.MAX_CACHED_REQUESTS


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 1), st.sampled_from([1, 300, 900]))))
def test_any_order_of_requests_gives_stocks_offsets_and_retained_flags(manager_classes, requests):
    from vllm.v1.worker.workspace import use_workspace_lane

    def replay_requests(manager):
        # The last three are a remembered request that overwrites a retained span.
        for retained, lane, size in [*requests, *((bool(i % 2), 0, 900) for i in range(4))]:
            with use_workspace_lane(lane):
                if retained:
                    *views, intact = manager.get_retained("tail", (size,), torch.uint8)
                else:
                    views = manager.get_simultaneous(((size,), torch.uint8), SCRATCH[1])
                    intact = None
            start = manager._current_workspaces[lane].data_ptr()
            yield intact, [(view.data_ptr() - start, view.shape) for view in views]

    stock, patched = (
        list(replay_requests(manager_class(torch.device("cpu"), num_lanes=2)))
        for manager_class in manager_classes
    )
    assert patched == stock
