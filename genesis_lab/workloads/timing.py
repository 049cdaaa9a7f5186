"""Times workloads on a server that is ready."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from genesis_lab.overlay.receipts import engagement_counts
from genesis_lab.server import log
from genesis_lab.server.client import Client, Generation
from genesis_lab.server.conditions import Conditions
from genesis_lab.server.launch import Server
from genesis_lab.workloads import loops, needles
from genesis_lab.workloads.prompts import Workload, digest
from genesis_lab.workloads.streams import in_streams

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
BY_POSITION = "vllm:spec_decode_num_accepted_tokens_per_pos_total/"


@dataclass(frozen=True)
class Timing:
    workloads: Sequence[Workload]
    round: int

    def __call__(self, server: Server) -> dict[str, Any]:
        self._warm_up(server.client)
        measured = []
        receipts = server.receipts()
        with server.peak_memory, Conditions(server.gpus, server.own_gpu_users) as conditions:
            for workload in self.workloads:
                result = self._time(workload, server, conditions)
                # Differences, so that the boot's dummy runs and the warm-up do not count.
                before, receipts = engagement_counts(receipts), server.receipts()
                gained = {
                    id_: count - before[id_] for id_, count in engagement_counts(receipts).items()
                }
                measured.append(result | {"engaged": gained})
                if any(r["output_tokens"] < workload.output_tokens for r in result["requests"]):
                    conditions.flags.add(STOPPED_SHORT)
                if result["compiled"]:
                    conditions.flags.add(COMPILED)
        return {
            "workloads": measured,
            "peak_memory_bytes": server.peak_memory.bytes,
            "power_limit_watts": conditions.power_limit_watts(),
            "flags": sorted(conditions.flags),
            "receipts": [
                {key: receipt[key] for key in receipt if key not in ("pid", "sync", "exited")}
                for receipt in receipts
            ],
        }

    def _warm_up(self, client: Client) -> None:
        done = set()
        for workload in self.workloads:
            short = {"output_tokens": WARM_UP_OUTPUT_TOKENS, "shared_tokens": 0}
            if workload.prompt_tokens:
                short["prompt_tokens"] = min(workload.prompt_tokens, WARM_UP_PROMPT_TOKENS)
                if (alike := (short["prompt_tokens"], workload.streams)) in done:
                    continue
                done.add(alike)
            workload = workload.model_copy(update=short)
            self._send(
                workload, client, [workload.prompt(client, self.round, -1)] * workload.streams
            )

    def _send(
        self, workload: Workload, client: Client, prompts: list[list[int]], salt: str | None = None
    ) -> list[Generation]:
        def answer(number: int) -> Generation:
            sampling = workload.sampling(self.round, number)
            return client.generate(prompts[number], workload.output_tokens, salt=salt, **sampling)

        return in_streams(answer, range(len(prompts)), workload.streams)

    def _time(self, workload: Workload, server: Server, conditions: Conditions) -> dict[str, Any]:
        client = server.client
        salt = uuid.uuid4().hex if workload.shared_tokens else None
        numbers = range(-workload.warm_ups, workload.requests)
        prompts = [workload.prompt(client, self.round, number) for number in numbers]
        self._send(workload, client, prompts[: workload.warm_ups], salt)
        del prompts[: workload.warm_ups]

        logged_bytes = log.size(server.log)
        before, energy, started = client.counters(), conditions.joules(), time.perf_counter()
        answers = self._send(workload, client, prompts, salt)
        seconds, energy_now = time.perf_counter() - started, conditions.joules()
        gained = {
            name: int(n - before.get(name, 0))
            for name, n in client.counters().items()
            if "total" in name
        }

        requests = []
        for number, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
            is_loop = loops.ends_in_a_loop(answer.token_ids)
            requests.append({"prompt_digest": digest(prompt), **asdict(answer), "loops": is_loop})
            if workload.kind == "needle":
                text = client.detokenize(answer.token_ids).lower()
                requests[-1]["recalled"] = needles.passphrase(self.round, number) in text
        positions = sum(name.startswith(BY_POSITION) for name in gained)
        return {
            "name": workload.name,
            "seconds": seconds,
            "joules": energy and energy_now and energy_now - energy,
            **{key: gained.get(name, 0) for key, name in COUNTERS.items()},
            "accepted_by_position": [gained.get(f"{BY_POSITION}{i}", 0) for i in range(positions)],
            "compiled": log.kernels_compiled(server.log, since_bytes=logged_bytes),
            "requests": requests,
        }
