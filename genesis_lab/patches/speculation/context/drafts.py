"""GL8: beside a drafter, long blocks of drafts are copied from the request's own text."""

from collections.abc import Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.catalogue.traffic import needs_drafts

MAX_DRAFTS = Tunable(
    "GENESIS_GL8_MAX_DRAFTS",
    "31",
    "the most drafts in a block; a model with GDN layers takes at most 15",
    number(int, 2, 63),
)
ROW_COST = Tunable(
    "GENESIS_GL8_ROW_COST",
    "0.03",
    "the time of one more row, as a share of a step's fixed time; five times this with experts",
    number(float, 0, 1),
)
RUNNER = "vllm.v1.worker.gpu"
SCHEDULER = "vllm.v1.core.sched"


def install(settings: Mapping[str, Any]) -> None:
    from genesis_lab.patches.speculation.context import _config, _scheduler, _worker

    _config.install(settings[MAX_DRAFTS.variable])
    _scheduler.install(settings[ROW_COST.variable])
    _worker.install()


def inapplicable_reason(loaded: LoadedModel) -> str | None:
    from genesis_lab.patches.speculation.context import _config

    return _config.inapplicable_reason(loaded.vllm_config)


GL8 = Patch(
    id="GL8",
    name="context-drafts",
    purpose=(
        "Stock drafts from a model or from the context, and never from both. This looks for the "
        "latest tokens in the request's own prompt and output. While the model is copying, a step "
        "verifies up to 31 tokens of what followed there. Otherwise the drafter proposes as before."
    ),
    applies_when="MTP, DFlash, EAGLE or a draft model drafts on a GPU, with real acceptance",
    applies=lambda engine: engine.on_gpu and engine.has_drafter,
    why_inapplicable=inapplicable_reason,
    why_unreached=needs_drafts,
    install=install,
    counts="steps that looked for a match",
    requires=("GL13",),
    conflicts=("P82",),
    depends_on=(
        "vllm.config:VllmConfig.get_decode_cudagraph_query_lens",
        "vllm.config:VllmConfig._split_cudagraph_capture_sizes",
        f"{SCHEDULER}.scheduler:Scheduler.schedule",
        f"{SCHEDULER}.async_scheduler:AsyncScheduler._update_after_schedule",
        f"{RUNNER}.async_utils:AsyncOutput.get_output",
        f"{RUNNER}.model_runner:GPUModelRunner.sample_tokens",
        f"{RUNNER}.spec_decode.autoregressive.cudagraph_utils:SpeculatorCudaGraphManager.capture",
        f"{RUNNER}.spec_decode.rejection_sampler:RejectionSampler._verify_in_chunks",
        f"{RUNNER}.structured_outputs:StructuredOutputsWorker.apply_grammar_bitmask",
        f"{RUNNER}.warmup:_warmup_kernels",
    ),
    credit="genesis-lab; the idea is HyperQwen's and ninfer-3090's, after prompt lookup decoding",
    preset="recommended",
    tunables=(MAX_DRAFTS, ROW_COST),
)

PATCHES = (GL8,)
