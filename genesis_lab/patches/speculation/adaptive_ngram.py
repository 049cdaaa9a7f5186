"""P77: fit the depth of n-gram speculation to what is being accepted."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch, Tunable, number
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.speculation._draft_depth import DepthController, DepthPolicy

if TYPE_CHECKING:
    from vllm.config import VllmConfig

PREFIX = "GENESIS_P77_"
NGRAM_METHODS = ("ngram", "ngram_gpu")
logger = logging.getLogger("vllm.genesis_lab")


def _uses_ngram(vllm_config: VllmConfig) -> bool:
    spec_config = vllm_config.speculative_config
    return spec_config is not None and spec_config.method in NGRAM_METHODS


class DepthSchedule:
    """Stands in for vLLM's table of depth by batch size, which it consults once per step."""

    def __init__(
        self, policy: DepthPolicy, max_depth: int, depth_by_batch_size: list[int] | None
    ) -> None:
        # The drafts that each request had accepted, since the last lookup.
        self.accepted_per_request: list[int] = []
        self._controller = DepthController(policy, max_depth)
        self._max_depth = max_depth
        self._depth_by_batch_size = depth_by_batch_size
        self._num_changes = 0

    def __getitem__(self, batch_size: int) -> int:
        """Returns the depth of the next step, which is never above stock's."""
        previous_depth = self._controller.depth
        self._controller.observe(self.accepted_per_request)
        self.accepted_per_request.clear()
        depth = self._controller.depth
        if depth != previous_depth:
            log_every = self._controller.policy.log_every
            if log_every and self._num_changes % log_every == 0:
                logger.info("P77: n-gram depth %d -> %d", previous_depth, depth)
            self._num_changes += 1
        stock_depth = self._max_depth
        if self._depth_by_batch_size:
            stock_depth = self._depth_by_batch_size[batch_size]
        if depth < stock_depth:
            engagement.count("P77")
        return min(depth, stock_depth)


def policy_from_settings(settings: Mapping[str, Any]) -> DepthPolicy:
    """Returns the policy that the values of P77's variables describe."""
    fields = {name.removeprefix(PREFIX).lower(): value for name, value in settings.items()}
    return DepthPolicy(**fields)


def install(settings: Mapping[str, Any]) -> None:
    from vllm.config import VllmConfig
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.worker.gpu.spec_decode.ngram.speculator import NgramGPUSpeculator

    policy = policy_from_settings(settings)

    @around(Scheduler, "__init__")
    def attach_schedule(
        stock: Callable[..., None], scheduler: Scheduler, *args: Any, **kwargs: Any
    ) -> None:
        stock(scheduler, *args, **kwargs)
        if _uses_ngram(scheduler.vllm_config):
            scheduler.dynamic_sd_lookup = DepthSchedule(
                policy, scheduler.num_spec_tokens, scheduler.dynamic_sd_lookup
            )

    @around(Scheduler, "make_spec_decoding_stats")
    def record_acceptance(
        stock: Callable[..., Any],
        scheduler: Scheduler,
        *args: Any,
        num_accepted_tokens: int,
        **kwargs: Any,
    ) -> Any:
        if isinstance(scheduler.dynamic_sd_lookup, DepthSchedule):
            scheduler.dynamic_sd_lookup.accepted_per_request.append(num_accepted_tokens)
        return stock(scheduler, *args, num_accepted_tokens=num_accepted_tokens, **kwargs)

    @around(NgramGPUSpeculator, "propose")
    def skip_search_at_depth_zero(
        stock: Callable[..., Any], speculator: NgramGPUSpeculator, *args: Any, **kwargs: Any
    ) -> Any:
        if kwargs.get("num_speculative_tokens") == 0:
            kwargs["dummy_run"] = True
        return stock(speculator, *args, **kwargs)

    @around(VllmConfig, "get_decode_cudagraph_query_lens")
    def capture_each_depth(
        stock: Callable[..., dict[int, int]], vllm_config: VllmConfig, decode_query_len: int
    ) -> dict[int, int]:
        # Without a graph of its own, a shallower step would be slower than the deepest one.
        max_requests_by_query_len = stock(vllm_config, decode_query_len)
        if not _uses_ngram(vllm_config):
            return max_requests_by_query_len
        max_num_seqs = vllm_config.scheduler_config.max_num_seqs
        depths = policy.depths(vllm_config.num_speculative_tokens)
        return max_requests_by_query_len | {1 + depth: max_num_seqs for depth in depths}


def _parse_depths(text: str) -> list[int]:
    return sorted({int(number(int, 0, 64)(word)) for word in text.split(",")})


def _tunable(name: str, default: str, parse: Callable[[str], Any], meaning: str) -> Tunable:
    return Tunable(PREFIX + name, default, meaning, parse)


_FRACTION = number(float, 0, 1)
_DRAFTS = number(float, 0, 64)
_COUNT = number(int, 0, 10**6)
_POSITIVE = number(int, 1, 10**6)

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
        applies=lambda engine: engine.speculative_method in NGRAM_METHODS,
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
            _tunable(
                "STEPS", "0,1,3,5", _parse_depths, "depths to choose from, below the configured one"
            ),
            _tunable("EMA_ALPHA", "0.2", number(float, 0.001, 1), "weight of the newest step"),
            _tunable("WARMUP_BATCHES", "10", _COUNT, "steps before the first change"),
            _tunable("UPDATE_INTERVAL", "5", _POSITIVE, "steps between changes"),
            _tunable("HYSTERESIS_DOWN", "0.25", _DRAFTS, "extra fall, in drafts, to go shallower"),
            _tunable("HYSTERESIS_UP", "0", _DRAFTS, "extra rise, in drafts, to go deeper"),
            _tunable(
                "DISABLE_THRESHOLD", "0.30", _FRACTION, "stop below this first-draft hit rate"
            ),
            _tunable("PROBE_INTERVAL", "100", _POSITIVE, "steps without drafts before a retry"),
            _tunable("LOG_EVERY", "20", _COUNT, "log one change in this many; 0 logs none"),
        ),
    ),
)
