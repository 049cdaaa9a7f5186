"""P38, P40, P65 and P67 in a real server, on a tiny model with a TurboQuant cache."""

import pytest
import torch

from genesis_lab.report import failed_boots
from genesis_lab.runs import executor
from genesis_lab.server import synthetic
from genesis_lab.studies import registry
from genesis_lab.studies.ablation import decisions, tables
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.search import SEARCH

pytestmark = pytest.mark.boot


@pytest.mark.skipif(torch.cuda.is_available(), reason="the test below covers more")
@pytest.mark.slow
def test_patches_engage_and_pass_the_check_on_a_cpu(tmp_path):
    experiment = AblationExperiment.from_keys(
        {
            "model": "synthetic:tiny-dense",
            "engine": {
                "dtype": "float16",
                "kv_cache_dtype": "turboquant_3bit_nc",
                "speculative_config": {"method": "ngram", "num_speculative_tokens": 2},
                "attention_config": {"tq_max_kv_splits_for_cuda_graph": 1},
                "max_model_len": 64,
                "max_num_batched_tokens": 8,
                "max_num_seqs": 2,
                "kv_cache_memory_bytes": 2**24,
            },
            # P77 is made to switch drafts on and off, so steps have one row or several.
            "env": {
                "GENESIS_P77_DISABLE_THRESHOLD": 1,
                "GENESIS_P77_WARMUP_BATCHES": 1,
                "GENESIS_P77_UPDATE_INTERVAL": 2,
                "GENESIS_P77_PROBE_INTERVAL": 2,
            },
            "arms": {"patched": {"patches": "P38 P67 P77"}},
            "rounds": 1,
            "workloads": [
                {"kind": "length", "prompt_tokens": 14, "requests": 1, "output_tokens": 8}
            ],
        }
    )
    run = executor.execute(SEARCH, experiment, tmp_path)
    assert failed_boots.failures(run).to_dict("records") == []
    assert set(decisions.outputs(run)["output"]) == {"passed"}
    counts = tables.engagement(run).set_index("patch")["count"]
    assert set(counts.index) == {"P38", "P40", "P67", "P77"}
    assert counts.min() > 0


@pytest.mark.gpu
def test_stock_is_wrong_under_full_graphs_and_the_patches_are_right(tmp_path):
    run = executor.execute(
        SEARCH, registry.load_experiment("turboquant-output", rounds=1), tmp_path
    )
    assert failed_boots.failures(run).to_dict("records") == []
    outputs = decisions.outputs(run)["output"]
    assert outputs["stock"] == "failed"
    assert set(outputs.drop("stock")) == {"passed"}
    engaged = tables.engagement(run).groupby("patch")["count"].sum()
    assert engaged["P65"] > 0 and engaged["P67"] > 0


@pytest.mark.gpu
def test_a_model_accepts_its_own_drafts_when_the_drafters_steps_share_a_graph(tmp_path):
    """A drafter that read stale lengths would cost acceptance, and leave the output right."""
    drafter = {"model": str(synthetic.folder(synthetic.TINY)), "num_speculative_tokens": 3}
    keys = registry.load_experiment("turboquant-recommended").model_dump()
    keys["engine"] |= {
        "speculative_config": drafter | {"method": "draft_model"},
        "max_num_batched_tokens": 512,
    }
    keys |= {"arms": {"own": {"patches": "recommended"}}, "workloads": keys["workloads"][:1]}
    run = executor.execute(SEARCH, AblationExperiment.from_keys(keys), tmp_path)
    assert failed_boots.failures(run).to_dict("records") == []
    assert set(decisions.outputs(run)["output"]) == {"passed"}
    assert decisions.metrics(run)["acceptance_length"].min() > 3.5
