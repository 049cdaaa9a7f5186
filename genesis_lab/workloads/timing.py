"""Times workloads on a server that is ready."""

import time
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import cast

from genesis_lab.overlay.receipts import Receipt, engagement_counts
from genesis_lab.server import log, log_stats
from genesis_lab.server.client import Client, Generation
from genesis_lab.server.gpu_monitor import GpuMonitor
from genesis_lab.server.launch import Server
from genesis_lab.workloads import arithmetic, loops, needles
from genesis_lab.workloads.prompts import Workload, digest
from genesis_lab.workloads.results import TimedRequest, TimedWorkload, TimingResult
from genesis_lab.workloads.streams import map_concurrently

WARM_UP_OUTPUT_TOKENS = 8
# Long enough to span two steps, which compiles continued prefill too.
WARM_UP_PROMPT_TOKENS = 10_000
STOPPED_SHORT = "stopped short"
COMPILED = "a kernel compiled inside a timed request"
COUNTERS = {
    "drafts": "vllm:spec_decode_num_drafts_total",
    "accepted": "vllm:spec_decode_num_accepted_tokens_total",
    "cache_queries": "vllm:prefix_cache_queries_total",
    "cache_hits": "vllm:prefix_cache_hits_total",
}
ACCEPTED_BY_POSITION = "vllm:spec_decode_num_accepted_tokens_per_pos_total/"


def _cache_tokens(server: Server) -> int | None:
    """Returns the capacity of the KV cache from the boot's log. A running server has no log."""
    if not log.size(server.log):
        return None
    return log_stats.memory_stats(log.tail(server.log)).cache_tokens


def _patch_counters(receipts: Sequence[Receipt]) -> Counter[str]:
    """Returns what the patches count beside their engagement, over all of a server's processes."""
    return sum((Counter(receipt.get("counters", {})) for receipt in receipts), Counter())


def _stopped_short(workload: Workload, result: TimedWorkload) -> bool:
    shortest = min(request["output_tokens"] for request in result["requests"])
    return shortest < workload.max_tokens and not workload.may_stop_early


@dataclass(frozen=True)
class Timing:
    """A task that warms a server up, then times each workload of one round on it."""

    workloads: Sequence[Workload]
    round: int

    def __call__(self, server: Server) -> TimingResult:
        cache_tokens = _cache_tokens(server)
        self._warm_up(server.client)
        results = []
        with server.peak_memory, GpuMonitor(server.gpus, server.processes_per_gpu) as monitor:
            for workload in self.workloads:
                result = self._time_workload(workload, server, monitor)
                results.append(result)
                if _stopped_short(workload, result):
                    monitor.flags.add(STOPPED_SHORT)
                if result["compiled"]:
                    monitor.flags.add(COMPILED)
        return {
            "workloads": results,
            "peak_memory_bytes": server.peak_memory.bytes,
            "power_limit_watts": monitor.power_limit_watts(),
            "cache_tokens": cache_tokens,
            "flags": sorted(monitor.flags),
            "receipts": [
                {key: receipt[key] for key in receipt if key not in ("pid", "sync", "exited")}
                for receipt in server.receipts()
            ],
        }

    def _warm_up(self, client: Client) -> None:
        """Sends a short form of each workload, once per prompt length, concurrency and fields."""
        warmed_shapes = []
        for workload in self.workloads:
            changes = {"shared_tokens": 0}
            if workload.prompt_tokens:
                changes["prompt_tokens"] = min(workload.prompt_tokens, WARM_UP_PROMPT_TOKENS)
                shape = (changes["prompt_tokens"], workload.streams, workload.fields)
                if shape in warmed_shapes:
                    continue
                warmed_shapes.append(shape)
            shortened = workload.model_copy(update=changes).with_fields(
                {"max_tokens": WARM_UP_OUTPUT_TOKENS, "min_tokens": None}
            )
            prompt = shortened.prompt(client, self.round, request=-1)
            self._send(shortened, client, [prompt] * shortened.streams)

    def _send(
        self, workload: Workload, client: Client, prompts: list[list[int]], salt: str | None = None
    ) -> list[Generation]:
        def generate(request: int) -> Generation:
            sampling = workload.sampling(self.round, request)
            return client.generate(prompts[request], workload.max_tokens, salt=salt, **sampling)

        return map_concurrently(generate, range(len(prompts)), workload.streams)

    def _record(
        self,
        workload: Workload,
        client: Client,
        number: int,
        prompt: list[int],
        generation: Generation,
    ) -> TimedRequest:
        """Returns what a run saves of one request, with its mark if it has a right answer."""
        request = cast(TimedRequest, {"prompt_digest": digest(prompt), **asdict(generation)})
        request["loops"] = loops.ends_in_a_loop(generation.token_ids)
        if workload.kind == "needle":
            text = client.detokenize(generation.token_ids).lower()
            request["recalled"] = needles.passphrase(self.round, number) in text
        if workload.kind == "arithmetic":
            given = arithmetic.final_number(client.detokenize(generation.token_ids))
            is_right = given == arithmetic.question(self.round, number).answer
            # A reply that was cut off may still have been thinking.
            request["correct"] = is_right and generation.finish_reason == "stop"
        return request

    def _time_workload(
        self, workload: Workload, server: Server, monitor: GpuMonitor
    ) -> TimedWorkload:
        """Returns what a run saves of one workload: its time, energy, counters and requests."""
        client = server.client
        salt = uuid.uuid4().hex if workload.shares_prefix else None
        numbers = range(-workload.warm_ups, workload.requests)
        all_prompts = [workload.prompt(client, self.round, number) for number in numbers]
        self._send(workload, client, all_prompts[: workload.warm_ups], salt)
        prompts = all_prompts[workload.warm_ups :]

        # Differences, so that the boot's dummy runs and the warm-ups do not count.
        receipts_before = server.receipts()
        log_offset = log.size(server.log)
        counters_before = client.counters()
        joules_before = monitor.energy_joules()
        started = time.perf_counter()
        generations = self._send(workload, client, prompts, salt)
        seconds = time.perf_counter() - started
        joules_after = monitor.energy_joules()
        increments = {
            name: int(value - counters_before.get(name, 0))
            for name, value in client.counters().items()
            if "total" in name
        }
        receipts_after = server.receipts()
        engaged_before = engagement_counts(receipts_before)

        requests = [
            self._record(workload, client, number, prompt, generation)
            for number, (prompt, generation) in enumerate(zip(prompts, generations, strict=True))
        ]
        draft_positions = sum(name.startswith(ACCEPTED_BY_POSITION) for name in increments)
        return {
            "name": workload.name,
            "seconds": seconds,
            "joules": joules_after - joules_before if joules_before and joules_after else None,
            "drafts": increments.get(COUNTERS["drafts"], 0),
            "accepted": increments.get(COUNTERS["accepted"], 0),
            "cache_queries": increments.get(COUNTERS["cache_queries"], 0),
            "cache_hits": increments.get(COUNTERS["cache_hits"], 0),
            "accepted_by_position": [
                increments.get(f"{ACCEPTED_BY_POSITION}{position}", 0)
                for position in range(draft_positions)
            ],
            "compiled": log.kernels_compiled(server.log, since_bytes=log_offset),
            "requests": requests,
            "engaged": {
                patch_id: count - engaged_before[patch_id]
                for patch_id, count in engagement_counts(receipts_after).items()
            },
            "counters": dict(_patch_counters(receipts_after) - _patch_counters(receipts_before)),
        }
