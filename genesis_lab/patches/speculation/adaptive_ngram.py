"""P77: fit the depth of n-gram speculation to what is being accepted."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.speculation._draft_depth import DraftDepth, Policy

PREFIX = "GENESIS_P77_"
METHODS = ("ngram", "ngram_gpu")
logger = logging.getLogger("vllm.genesis_lab")


def _drafts_ngrams(config: Any) -> bool:
    return config.speculative_config is not None and config.speculative_config.method in METHODS


class DepthSchedule:
    """Stands in for vLLM's table of depth by batch size, which it consults once a step."""

    def __init__(self, policy: Policy, configured: int, by_batch_size: list[int] | None) -> None:
        self.accepted: list[int] = []
        self._controller = DraftDepth(policy, configured)
        self._configured = configured
        self._by_batch_size = by_batch_size
        self._changes = 0

    def __getitem__(self, batch_size: int) -> int:
        before = self._controller.depth
        self._controller.observe(self.accepted)
        self.accepted.clear()
        depth, every = self._controller.depth, self._controller.policy.log_every
        if depth != before:
            if every and self._changes % every == 0:
                logger.info("P77: n-gram depth %d -> %d", before, depth)
            self._changes += 1
        stock = self._by_batch_size[batch_size] if self._by_batch_size else self._configured
        if depth < stock:
            engagement.count("P77")
        return min(depth, stock)


def install(settings: Mapping[str, Any]) -> None:
    from vllm.config import VllmConfig
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.worker.gpu.spec_decode.ngram.speculator import NgramGPUSpeculator

    policy = Policy(**{name.removeprefix(PREFIX).lower(): v for name, v in settings.items()})

    @around(Scheduler, "__init__")
    def adapt(stock: Callable[..., None], scheduler: Any, *args: Any, **kwargs: Any) -> None:
        stock(scheduler, *args, **kwargs)
        if _drafts_ngrams(scheduler.vllm_config):
            scheduler.dynamic_sd_lookup = DepthSchedule(
                policy, scheduler.num_spec_tokens, scheduler.dynamic_sd_lookup
            )

    @around(Scheduler, "make_spec_decoding_stats")
    def observe(stock: Callable[..., Any], scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(scheduler.dynamic_sd_lookup, DepthSchedule):
            scheduler.dynamic_sd_lookup.accepted.append(kwargs["num_accepted_tokens"])
        return stock(scheduler, *args, **kwargs)

    @around(NgramGPUSpeculator, "propose")
    def skip_the_search(stock: Callable[..., Any], speculator: Any, *args: Any, **kw: Any) -> Any:
        if kw.get("num_speculative_tokens") == 0:
            kw["dummy_run"] = True
        return stock(speculator, *args, **kw)

    @around(VllmConfig, "get_decode_cudagraph_query_lens")
    def capture_each_depth(stock: Callable[..., Any], config: Any, widest: int) -> Any:
        # Without a graph of its own, a shallower step would be slower than the deepest one.
        graphs = stock(config, widest)
        if not _drafts_ngrams(config):
            return graphs
        depths = policy.depths(config.num_speculative_tokens)
        return graphs | {1 + depth: config.scheduler_config.max_num_seqs for depth in depths}


def _steps(text: str) -> list[int]:
    return sorted({int(number(int, 0, 64)(word)) for word in text.split(",")})


def _tunable(name: str, default: str, parse: Callable[[str], Any], meaning: str) -> Tunable:
    return Tunable(PREFIX + name, default, meaning, parse)


_SHARE, _DRAFTS = number(float, 0, 1), number(float, 0, 64)
_COUNT, _POSITIVE = number(int, 0, 10**6), number(int, 1, 10**6)

PATCHES = (
    Patch(
        id="P77",
        name="adaptive-ngram-depth",
        flag="GENESIS_ENABLE_P77_ADAPTIVE_NGRAM_K",
        purpose=(
            "Stock verifies a full-length n-gram draft at every step, even on text that seldom "
            "repeats. This picks the depth from a moving average of accepted drafts, stops "
            "drafting while few are accepted, and tries again now and then."
        ),
        applies_when="n-gram speculation is on",
        applies=lambda engine: engine.speculative_method in METHODS,
        install=install,
        counts="steps drafted below the configured depth",
        depends_on=(
            "vllm.config:VllmConfig.get_decode_cudagraph_query_lens",
            "vllm.v1.core.sched.scheduler:Scheduler.schedule",
            "vllm.v1.core.sched.scheduler:Scheduler.make_spec_decoding_stats",
            "vllm.v1.worker.gpu.spec_decode.ngram.speculator:NgramGPUSpeculator.propose",
        ),
        credit="Genesis; SGLang's adaptive speculation",
        tunables=(
            _tunable("STEPS", "0,1,3,5", _steps, "depths to choose from, below the configured one"),
            _tunable("EMA_ALPHA", "0.2", number(float, 0.001, 1), "weight of the newest step"),
            _tunable("WARMUP_BATCHES", "10", _COUNT, "steps before the first change"),
            _tunable("UPDATE_INTERVAL", "5", _POSITIVE, "steps between changes"),
            _tunable("HYSTERESIS_DOWN", "0.25", _DRAFTS, "extra fall, in drafts, to go shallower"),
            _tunable("HYSTERESIS_UP", "0", _DRAFTS, "extra rise, in drafts, to go deeper"),
            _tunable("DISABLE_THRESHOLD", "0.30", _SHARE, "stop below this first-draft hit rate"),
            _tunable("PROBE_INTERVAL", "100", _POSITIVE, "steps without drafts before a retry"),
            _tunable("LOG_EVERY", "20", _COUNT, "log one change in this many; 0 logs none"),
        ),
    ),
)
