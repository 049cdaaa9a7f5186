"""A real Ray cluster of two nodes on loopback, with real servers."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from genesis_lab.runs import executor
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.search import SEARCH
from tests.processes import assert_all_end, find_engine_process, wait_for

pytestmark = pytest.mark.boot
KEYS = {
    "model": "synthetic:tiny-dense",
    "device": "cpu",
    "dummy_weights": True,
    "engine": {"max_model_len": 256, "kv_cache_memory_bytes": 2**24},
    "patches": "PN26",
    "rounds": 2,
    "ray": True,
    "workloads": [{"kind": "prose", "requests": 1, "output_tokens": 8}],
}


@pytest.fixture
def nodes(monkeypatch):
    import ray
    from ray.cluster_utils import Cluster

    each = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 2**27}
    cluster = Cluster(initialize_head=True, head_node_args=each | {"include_dashboard": False})
    try:
        second = cluster.add_node(**each)
        monkeypatch.setenv("RAY_ADDRESS", cluster.address)
        yield cluster, second
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.mark.slow
def test_a_sweep_finishes_after_a_node_is_killed_in_the_middle_of_its_round(nodes, tmp_path):
    cluster, second = nodes
    raylet = second.all_processes["raylet"][0].process.pid

    def kill_it():
        wait_for(lambda: find_engine_process(raylet), seconds=300)
        family = psutil.Process(raylet).children(recursive=True)
        cluster.remove_node(second, allow_graceful=False)
        return family

    with ThreadPoolExecutor(1) as pool:
        killed = pool.submit(kill_it)
        run = executor.execute(SEARCH, AblationExperiment.from_keys(KEYS), tmp_path)
    assert_all_end(killed.result())
    assert sorted((t.round, t.arm, t.ok) for t in run.trials) == [
        (round_, arm, True) for round_ in (1, 2) for arm in ("PN26", "stock")
    ]
    assert {trial.result["node"] for trial in run.trials} == {cluster.head_node.node_id[:12]}
    assert all(trial.result["receipts"] for trial in run.trials)
    assert all((tmp_path / "trials" / f"{t.id}.log").stat().st_size for t in run.trials)
