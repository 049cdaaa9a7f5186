"""From the notebook, through the user's table, to the receipt of a real server."""

import json
import shutil
from pathlib import Path

import papermill
import pytest
import torch

from genesis_lab import shipped
from genesis_lab.catalogue import tuning_table
from genesis_lab.runs import executor
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.search import SEARCH

RECORDED = Path(__file__).parents[3] / "data" / "tune-table-35b"
# The tiny model with the heads that the 35B has on each of two cards.
SHAPE = {"format": "turboquant_3bit_nc", "heads": 8, "kv_heads": 1, "head_size": 256, "rows": 1}
LIVE = """
model: synthetic:qwen3.6-35b
tensor_parallel: 2
rows: 1
contexts: 32768
grid: {tile_tokens: 64, max_rows: 32, warps: 4, stages: [3, 5], programs_per_multiprocessor: 3}
"""


@pytest.mark.boot
@pytest.mark.slow
def test_a_servers_receipt_shows_the_settings_that_the_notebook_wrote(tmp_path, monkeypatch):
    """With a GPU the notebook tunes. Without one it installs the run recorded on an H100."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    parameters = {"out": str(tmp_path / "tuned"), "install": True}
    if torch.cuda.is_available():
        (tmp_path / "live.yaml").write_text(LIVE)
        parameters["experiment"] = str(tmp_path / "live.yaml")
    else:
        shutil.copytree(RECORDED, tmp_path / "tuned")
    notebook = shipped.NOTEBOOKS / "tuning.ipynb"
    papermill.execute_notebook(notebook, None, parameters, progress_bar=False)
    written = tuning_table.read(tmp_path / "genesis-lab" / "tuning.json")
    (entry,) = (entry for entry in written if entry.shape == SHAPE)

    experiment = {
        "model": "synthetic:tiny-dense",
        "dummy_weights": True,
        "engine": {
            "dtype": "bfloat16" if torch.cuda.is_available() else "float16",
            "hf_overrides": {"num_attention_heads": 8, "num_hidden_layers": 5},
            "kv_cache_dtype": SHAPE["format"],
            "max_model_len": 64,
            "kv_cache_memory_bytes": 2**24,
            "gpu_memory_utilization": 0.05,
        },
        "env": {"GENESIS_TUNING_CARD": entry.card},
        "arms": {"tuned": {"patches": "recommended"}},
        "rounds": 1,
        "workloads": [{"kind": "length", "prompt_tokens": 4, "requests": 1, "output_tokens": 8}],
    }
    (trial,) = executor.execute(
        SEARCH, AblationExperiment.from_keys(experiment), tmp_path / "served"
    ).trials
    assert trial.ok, trial.cause
    used = [line for receipt in trial.result["receipts"] for line in receipt["tuned"]]
    expected = {"source": "user", "shape": SHAPE, "settings": entry.settings}
    assert [line for line in used if line | expected == line], json.dumps(used)
    assert trial.result["workloads"][0]["engaged"]["P40"] > 0
    assert sum(receipt["engaged"]["PN26"] for receipt in trial.result["receipts"]) > 0
