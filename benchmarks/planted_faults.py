"""How large a fault must be for the output check to see it, on real weights.

    python benchmarks/planted_faults.py runs/planted-faults

For each cache, an ablation has one correct arm, and one per fault of `faulty_attention.py`.
They are ordinary runs, so running this again resumes them, and judges them by the current rule.
"""

import os
import sys
from pathlib import Path

from genesis_lab.report import failed_boots
from genesis_lab.runs import executor
from genesis_lab.server import models
from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.search import SEARCH

CACHES = ("turboquant_3bit_nc", "turboquant_k8v4")
FAULTS = (
    "length:26",
    "length:13",
    "length:4",
    "page:26",
    "page:13",
    "page:4",
    "scale:2",
    "scale:1.5",
    "scale:1.2",
)
CONTROL_ARM = "none"
PRINTED_COLUMNS = ["agreement", "distance", "stock_distance", "limit", "output"]


def make_experiment(cache: str) -> AblationExperiment:
    faulty_arms = {
        fault: {
            "engine": {"worker_extension_cls": "faulty_attention.Extension"},
            "env": {"PLANTED_FAULT": fault},
        }
        for fault in FAULTS
    }
    engine = {
        "kv_cache_dtype": cache,
        "speculative_config": {"method": "ngram", "num_speculative_tokens": 3},
        "max_model_len": 512,
        "max_num_seqs": 8,
        "kv_cache_memory_bytes": 2**28,
        "gpu_memory_utilization": 0.02,
    }
    workloads = [{"kind": kind, "requests": 8, "streams": 8} for kind in ("prose", "code")]
    return AblationExperiment.from_keys(
        {
            "model": models.DEFAULT,
            "device": "cuda",
            "consumer_kernels": True,
            "engine": engine,
            "always": ["recommended"],
            "arms": {CONTROL_ARM: {}} | faulty_arms,
            "rounds": 1,
            "side_by_side": True,
            "workloads": workloads,
        }
    )


def main(folder: Path) -> None:
    # The servers inherit it, and so find `faulty_attention`.
    paths = [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    for cache in CACHES:
        run = executor.execute(SEARCH, make_experiment(cache), folder / cache)
        failures = failed_boots.failures(run)
        if not failures.empty:
            sys.exit(failures.to_string())
        print(cache, decisions.outputs(run)[PRINTED_COLUMNS].round(3), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
