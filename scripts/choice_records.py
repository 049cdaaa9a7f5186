"""Builds `records.json`: the speeds and perplexity costs from which `recommend` chooses."""

import math
from collections.abc import Iterator
from typing import Any

from genesis_lab.recommend.records import CacheCost, DecodeSpeed, StepTime
from genesis_lab.report.provenance import hardware
from genesis_lab.studies.ablation import perplexity
from scripts import recorded

# By run, the arms that have our kernels and a lossy cache.
QUALITY_ARMS = {
    "attention-output": ("GL3, INT8", "GL3, FP8"),
    "cache-quality": ("recommended, k8v4", "recommended, 4-bit", "recommended, 3-bit"),
}
# The arms of `context-step` that differ only in their drafter.
STEP_ARMS = ("27B, no speculation", "27B, with", "DFlash2, with")
# The pairs of arms in `attention-speed` that differ only in their cache and its kernels.
CACHE_PAIRS = (
    ("INT8, GL3", "FP8, GL3"),
    ("DFlash2, GL3", "DFlash2, TurboQuant"),
    ("Gemma FP8, GL3", "Gemma TurboQuant, GL3"),
)
CACHE_PAIR_CONTEXT = 32768


def _drafter(engine: dict[str, Any]) -> str | None:
    method: str | None = engine.get("speculative_config", {}).get("method")
    return method


def _cache_costs() -> Iterator[CacheCost]:
    for name, arms in QUALITY_ARMS.items():
        run = recorded.ablation(name)
        costs = perplexity.costs(run).set_index("arm")
        for arm in arms:
            cost = costs.loc[arm]
            yield CacheCost(
                run=name,
                gpu=hardware(run),
                model=run.experiment.model.rpartition("/")[2],
                cache=run.experiment.servers[arm].features.kv_cache_dtype,
                increase=round(float(cost.increase), 6),
                # Outwards, as a report rounds an interval.
                low=math.floor(1000 * cost.low) / 1000,
                high=math.ceil(1000 * cost.high) / 1000,
            )


def _step_times() -> Iterator[StepTime]:
    results, record = recorded.benchmark("context-step")
    arms = results.set_index("arm")
    step_ms = recorded.context_steps().step_ms
    for name in STEP_ARMS:
        yield StepTime(
            run="context-step",
            gpu=record["rig"]["gpus"][0],
            model=arms.model[name],
            drafter=_drafter(arms.engine[name]),
            context=record["context"],
            step_ms=round(float(step_ms[name, "new text"]), 2),
        )


def _arm_speeds(name: str) -> Iterator[tuple[str, int, float]]:
    """Yields each arm of a benchmark with a context, and its tokens per second there."""
    if name == "attention-speed":
        for (arm, context), tok_s in recorded.attention_speeds().tok_s.items():
            yield arm, context, tok_s
        return
    _, record = recorded.benchmark(name)
    for arm, tok_s in recorded.decode_speeds(name).xs("greedy", level=1).items():
        yield arm, record["prompt_tokens"], tok_s


def _decode_speeds(name: str) -> Iterator[DecodeSpeed]:
    results, record = recorded.benchmark(name)
    arms = results.set_index("arm")
    for arm, context, tok_s in _arm_speeds(name):
        patches, engine = arms.patches[arm], arms.engine[arm]
        if {"recommended", "GL3"}.isdisjoint(patches):
            continue
        yield DecodeSpeed(
            run=name,
            gpu=record["rig"]["gpus"][0],
            model=arms.model[arm],
            drafter=_drafter(engine),
            cache=engine.get("kv_cache_dtype", "auto"),
            patches=", ".join(patches),
            context=int(context),
            tok_s=round(float(tok_s)),
        )


def _cache_speed_gap() -> dict[str, Any]:
    speeds = recorded.attention_speeds().tok_s.xs(CACHE_PAIR_CONTEXT, level=1)
    ratio = max(speeds[list(pair)].max() / speeds[list(pair)].min() for pair in CACHE_PAIRS)
    gap = round(float(ratio) - 1, 6)
    return {"run": "attention-speed", "context": CACHE_PAIR_CONTEXT, "gap": gap}


def content() -> dict[str, Any]:
    """Returns the content of `records.json`."""
    names = "attention-speed", "decode-speed"
    # Speeds are comparable only if both benchmarks set the same length.
    (acceptance_length,) = {recorded.benchmark(name)[1]["acceptance_length"] for name in names}
    return {
        "acceptance_length": acceptance_length,
        "cache_speed_gap": _cache_speed_gap(),
        "cache_costs": [cost._asdict() for cost in _cache_costs()],
        "step_times": [step._asdict() for step in _step_times()],
        "decode_speeds": [speed._asdict() for name in names for speed in _decode_speeds(name)],
    }
