import pytest
import torch

from genesis_lab.overlay import engagement


def total_count(patch_id):
    return engagement.totals().get(patch_id, 0)


def test_a_capture_counts_nothing_and_each_replay_counts_all_of_it():
    class Graph:
        capture_begin = capture_end = replay = lambda self: None

    engagement.follow_replays(Graph)
    graph = Graph()
    graph.capture_begin()
    engagement.count("replayed")
    engagement.count("replayed")
    graph.capture_end()
    assert total_count("replayed") == 0
    for _ in range(3):
        graph.replay()
    engagement.count("replayed")
    assert total_count("replayed") == 7


@pytest.mark.gpu
def test_counts_agree_with_the_work_that_a_real_graph_did():
    class Graph(torch.cuda.CUDAGraph):
        pass

    engagement.follow_replays(Graph)
    graph = Graph()
    runs_on_device = torch.zeros(1, device="cuda")
    with torch.cuda.graph(graph):
        runs_on_device += 1
        engagement.count("on device")
    for _ in range(5):
        graph.replay()
    assert total_count("on device") == runs_on_device.item() == 5
