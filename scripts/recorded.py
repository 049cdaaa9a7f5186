"""Opens the runs and benchmarks in `data/`."""

import json
import statistics
from pathlib import Path
from typing import Any

import pandas as pd

from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing.fit import Fit, fit_on_gpu
from genesis_lab.stats.perplexity import perplexity as perplexity_of
from genesis_lab.stats.perplexity import perplexity_increase
from genesis_lab.studies import registry
from genesis_lab.studies.ablation import perplexity
from genesis_lab.studies.ablation.decisions import outputs
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.optimize.run import OptimizeRun
from genesis_lab.studies.tuning import folder as tuning_folder

ROOT = Path(__file__).parents[1]
DATA = ROOT / "data"


def names(study: str) -> list[str]:
    """Returns the names of the recorded runs of a study."""
    return [
        header.parent.name
        for header in sorted(DATA.glob("*/run.json"))
        if json.loads(header.read_text())["experiment"]["study"] == study
    ]


def ablation(name: str, baseline: str | None = None) -> AblationRun:
    run: AblationRun = registry.open_run(DATA / name, baseline=baseline)
    return run


def cliff(name: str) -> CliffRun:
    run: CliffRun = registry.open_run(DATA / name)
    return run


def optimize(name: str) -> OptimizeRun:
    run: OptimizeRun = registry.open_run(DATA / name)
    return run


def boot_memory() -> dict[str, tuple[Fit, dict[str, Any]]]:
    """Returns by arm the memory model of each boot that `boot_memory.py` made, and its record."""
    boots = {}
    for name in ("boot-memory", "boot-memory-again"):
        for boot in json.loads((DATA / f"{name}.json").read_text())["results"]:
            patches = tuple(boot["patches"])
            spec = ServerSpec(boot["model"], boot["engine"], {}, patches, boot["card_gib"])
            boots[boot["arm"]] = fit_on_gpu(spec), boot
    return boots


def tuning(name: str) -> tuning_folder.TuningRun:
    run: tuning_folder.TuningRun = registry.open_run(DATA / name)
    return run


def benchmark(name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Returns its results, and the rest of its record, where `where` describes the rig."""
    record = json.loads((DATA / f"{name}.json").read_text())
    rig = record["rig"]
    device = rig["gpus"][0] if rig["gpus"] else rig["cpu"]
    record["where"] = (
        f"measured on {device} on {record['created'][:10]} with Triton "
        f"{rig['libraries']['triton']} and torch {rig['libraries']['torch']}."
    )
    return pd.DataFrame(record.pop("results")), record


def cache_costs() -> pd.DataFrame:
    """Returns the cost in perplexity, by patches ("stock" or "recommended") and KV cache dtype."""
    run = ablation("cache-quality")
    costs = perplexity.costs(run)
    costs = costs.assign(
        patches=costs["arm"].str.partition(",")[0],
        cache=[run.experiment.servers[arm].features.kv_cache_dtype for arm in costs["arm"]],
    )
    return costs[costs["cache"] != "auto"].set_index(["patches", "cache"])


def decode_speeds(name: str = "decode-speed") -> pd.Series:
    """Returns a record of `decode_speed.py` in tokens per second, by arm and load."""
    results, _ = benchmark(name)
    return pd.Series(
        {
            (arm.arm, load): statistics.geometric_mean(speeds)
            for arm in results.itertuples()
            for load, speeds in arm.tok_s.items()
        }
    )


def attention_speeds() -> pd.DataFrame:
    """Returns the record of `attention_speed.py`, by arm and context."""
    results, _ = benchmark("attention-speed")
    timings = {
        (arm.arm, int(context)): timing
        for arm in results.dropna(subset="contexts").itertuples()
        for context, timing in arm.contexts.items()
    }
    return pd.DataFrame(timings).T.sort_index()


def acceptance_lengths() -> pd.DataFrame:
    """Returns the acceptance length on real weights, by kind of text, with a column per arm."""
    results, _ = benchmark("draft-acceptance")
    return pd.DataFrame(
        {
            arm.arm: {kind: 1 + n["accepted"] / n["steps"] for kind, n in arm.drafts.items()}
            for arm in results.itertuples()
        }
    )


def planted_faults() -> pd.DataFrame:
    """Returns the output check's results, by KV cache dtype and fault."""
    folders = sorted((DATA / "planted-faults").iterdir())
    checks = {folder.name: outputs(registry.open_run(folder)) for folder in folders}
    return pd.concat(checks, names=["cache", "fault"])


def sparse_curve() -> pd.DataFrame:
    """Returns the sparse kernel's means over the real model's layers, by rows and threshold."""
    results, _ = benchmark("sparse-values")
    layers = results.dropna(subset="layer").groupby(["rows", "threshold"])
    means = layers[["skipped", "error", "dense_us", "sparse_us"]].mean()
    return means.assign(speed=means["dense_us"] / means["sparse_us"], worst=layers["error"].max())


def first_token_arms() -> pd.DataFrame:
    """Returns the latest rows of `first_token.py`, by shape and arm."""
    records = [benchmark(name)[0] for name in ("first-token", "first-token-35b-gemma")]
    latest = pd.concat(records).drop_duplicates(["shape", "arm"], keep="last")
    return latest.set_index(["shape", "arm"]).sort_index()


def first_token_seconds() -> pd.Series:
    """Returns the median times to the first token, by shape, arm and prompt length."""
    medians = {
        (shape, arm, int(length)): statistics.median(seconds)
        for (shape, arm), by_length in first_token_arms().ttft_s.items()
        for length, seconds in by_length.items()
    }
    return pd.Series(medians)


def int8_costs() -> pd.DataFrame:
    """Returns the rows of `int8_quality.py`, with the perplexity of all its texts together."""
    results, _ = benchmark("int8-quality")
    blocks = results.blocks.map(lambda by_text: [b for text in by_text.values() for b in text])
    on_marlin = {
        model: blocks[index] for index, model in results.model[results.arm == "Marlin"].items()
    }
    increases = map(perplexity_increase, blocks, results.model.map(on_marlin))
    results[["increase", "low", "high"]] = list(increases)
    return results.assign(
        tokens=blocks.map(lambda text: sum(tokens for tokens, _ in text)),
        perplexity=blocks.map(perplexity_of),
    )


def _decode_totals(turns: dict[tuple[str, str], list[dict[str, float]]]) -> pd.DataFrame:
    totals = pd.DataFrame({key: pd.DataFrame(counts).sum() for key, counts in turns.items()}).T
    return totals.assign(
        tok_s=totals.tokens / totals.seconds, step_ms=1000 * totals.seconds / totals.steps
    )


def context_drafts() -> pd.DataFrame:
    """Returns the counts and speeds of `context_drafts.py`, by load and arm."""
    results, _ = benchmark("context-drafts")
    turns = {(row.load, row.arm): row.turns for row in results.itertuples()}
    return _decode_totals(turns).rename_axis(["load", "arm"])


def context_steps() -> pd.DataFrame:
    """Returns the counts and speeds of `context_step.py`, by arm and load."""
    results, _ = benchmark("context-step")
    turns = {
        (row.arm, load): counts
        for row in results.itertuples()
        for load, counts in row.loads.items()
    }
    return _decode_totals(turns).rename_axis(["arm", "load"])
