"""The runs and benchmarks in `data/`."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from genesis_lab.studies import registry
from genesis_lab.studies.ablation import perplexity
from genesis_lab.studies.ablation.decisions import outputs
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.tuning import folder as tuning_folder

ROOT = Path(__file__).parents[1]
DATA = ROOT / "data"


def names(study: str) -> list[str]:
    headers = sorted(DATA.glob("*/run.json"))
    return [
        h.parent.name for h in headers if json.loads(h.read_text())["experiment"]["study"] == study
    ]


def ablation(name: str, baseline: str | None = None) -> AblationRun:
    run: AblationRun = registry.open_run(DATA / name, baseline=baseline)
    return run


def cliff(name: str) -> CliffRun:
    run: CliffRun = registry.open_run(DATA / name)
    return run


def tuning(name: str) -> tuning_folder.TuningRun:
    run: tuning_folder.TuningRun = registry.open_run(DATA / name)
    return run


def benchmark(name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Its results, and the rest of its record with a sentence under `where`."""
    record = json.loads((DATA / f"{name}.json").read_text())
    rig = record["rig"]
    record["where"] = (
        f"measured on {(rig['gpus'] or [rig['cpu']])[0]} on {record['created'][:10]} with Triton "
        f"{rig['libraries']['triton']} and torch {rig['libraries']['torch']}."
    )
    return pd.DataFrame(record.pop("results")), record


def cache_costs() -> pd.DataFrame:
    """By patches ("stock" or "recommended") and TurboQuant preset."""
    run = ablation("cache-quality")
    costs = perplexity.costs(run)
    costs = costs.assign(
        patches=costs["arm"].str.partition(",")[0],
        cache=[run.experiment.servers[arm].features.kv_cache_dtype for arm in costs["arm"]],
    )
    return costs[costs["cache"] != "auto"].set_index(["patches", "cache"])


def planted_faults() -> pd.DataFrame:
    """The output check's figures, by cache and fault."""
    folders = sorted((DATA / "planted-faults").iterdir())
    checks = {folder.name: outputs(registry.open_run(folder)) for folder in folders}
    return pd.concat(checks, names=["cache", "fault"])


def sparse_curve() -> pd.DataFrame:
    """By rows and threshold, over the real model's layers."""
    results, _ = benchmark("sparse-values")
    layers = results.dropna(subset="layer").groupby(["rows", "threshold"])
    means = layers[["skipped", "error", "dense_us", "sparse_us"]].mean()
    return means.assign(speed=means["dense_us"] / means["sparse_us"], worst=layers["error"].max())
