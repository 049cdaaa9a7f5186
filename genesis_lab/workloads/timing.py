"""Times workloads on a server that is ready."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from genesis_lab.overlay.receipts import engaged
from genesis_lab.server.client import Client
from genesis_lab.server.local import LocalServer
from genesis_lab.workloads import needles
from genesis_lab.workloads.prompts import Workload, digest

WARM_UP_OUTPUT_TOKENS = 8
# Long enough to span two steps, which compiles continued prefill too.
WARM_UP_PROMPT_TOKENS = 10_000
DRAFTS = "vllm:spec_decode_num_drafts_total"
ACCEPTED = "vllm:spec_decode_num_accepted_tokens_total"


@dataclass(frozen=True)
class Timing:
    workloads: Sequence[Workload]
    round: int

    def __call__(self, server: LocalServer) -> dict[str, Any]:
        self._warm_up(server.client)
        measured = []
        receipts = server.receipts()
        with server.peak_memory:
            for workload in self.workloads:
                result = self._time(workload, server.client)
                # Differences, so that the boot's dummy runs and the warm-up do not count.
                before, receipts = engaged(receipts), server.receipts()
                gained = {id_: count - before[id_] for id_, count in engaged(receipts).items()}
                measured.append(result | {"engaged": gained})
        return {
            "workloads": measured,
            "peak_memory_bytes": server.peak_memory.bytes,
            "receipts": [
                {key: receipt[key] for key in receipt if key not in ("pid", "sync", "exited")}
                for receipt in receipts
            ],
        }

    def _warm_up(self, client: Client) -> None:
        lengths = set()
        for workload in self.workloads:
            if workload.prompt_tokens:
                length = min(workload.prompt_tokens, WARM_UP_PROMPT_TOKENS)
                if length in lengths:
                    continue
                lengths.add(length)
                workload = workload.model_copy(update={"prompt_tokens": length})
            client.generate(workload.prompt(client, self.round, -1), WARM_UP_OUTPUT_TOKENS)

    def _time(self, workload: Workload, client: Client) -> dict[str, Any]:
        before = client.counters()
        requests = []
        for request in range(workload.requests):
            prompt = workload.prompt(client, self.round, request)
            generation = client.generate(prompt, workload.output_tokens)
            requests.append({"prompt_digest": digest(prompt), **asdict(generation)})
            if workload.kind == "needle":
                answer = client.detokenize(generation.token_ids).lower()
                requests[-1]["recalled"] = needles.passphrase(self.round, request) in answer
        after = client.counters()
        drafts, accepted = (int(after.get(n, 0) - before.get(n, 0)) for n in (DRAFTS, ACCEPTED))
        return {"name": workload.name, "drafts": drafts, "accepted": accepted, "requests": requests}
