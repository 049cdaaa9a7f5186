"""GL8 in the scheduler: it cuts every request's block to one length, just before the step."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from vllm.config import CUDAGraphMode
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import ModelRunnerOutput

from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around, temporarily
from genesis_lab.patches.speculation.context import _config
from genesis_lab.patches.speculation.context._lengths import CopyRecord, choose_length, max_requests
from genesis_lab.patches.speculation.context._messages import (
    OutputWithMatches,
    Proposal,
    proposal_of,
)

# Each further row of a mixture reads further experts.
EXPERTS_ROW_COST_FACTOR = 5
# MTP and DFlash cost little and help at an edit, so they rest only after a copy this long.
RESTING_RUN = 256


@dataclass
class _Request:
    record: CopyRecord = field(default_factory=CopyRecord)
    # How many of its pending drafts are the drafter's.
    from_drafter: int = 0


class BlockPlanner:
    def __init__(self, scheduler: Scheduler, blocks: _config.Blocks, row_cost: float) -> None:
        config = scheduler.vllm_config
        self._scheduler = scheduler
        self._depth, self._long_lengths = blocks
        self._row_cost = row_cost * (EXPERTS_ROW_COST_FACTOR if config.model_config.is_moe else 1)
        is_draft_model = config.speculative_config.method == "draft_model"
        self._resting_run = 0 if is_draft_model else RESTING_RUN
        self._requests: dict[str, _Request] = {}
        self._proposal = Proposal()
        around(scheduler, "schedule")(self._schedule)
        around(scheduler, "_update_after_schedule")(self._update_after_schedule)
        around(scheduler, "update_from_output")(self._update_from_output)

    def _lengths_under_load(self) -> list[int]:
        """Returns the long lengths that have a CUDA graph for all who may join the next step."""
        scheduler = self._scheduler
        num_reqs = min(sum(scheduler.get_request_counts()), scheduler.scheduler_config.max_num_seqs)
        lengths = [length for length in self._long_lengths if num_reqs <= max_requests(length)]
        graphs = scheduler.vllm_config.compilation_config
        if graphs.cudagraph_mode == CUDAGraphMode.NONE:
            return lengths
        largest_graph = graphs.max_cudagraph_capture_size
        return [length for length in lengths if num_reqs * (1 + length) <= largest_graph]

    def _schedule(
        self, stock: Callable[..., SchedulerOutput], *args: Any, **kwargs: Any
    ) -> SchedulerOutput:
        scheduler = self._scheduler
        decoding = [request for request in scheduler.running if request.spec_token_ids]
        lengths = self._lengths_under_load()
        length = self._depth
        records = []
        if lengths and decoding:
            records = [self._request(request.request_id).record for request in decoding]
            in_flight = (request.num_output_placeholders for request in decoding)
            requests = list(zip(records, in_flight, strict=True))
            length = choose_length(requests, self._depth, lengths, self._row_cost)
        is_long = length > self._depth
        all_copy = all(record.match and record.run >= self._resting_run for record in records)
        self._proposal = Proposal(bool(lengths), is_long, skips_drafter=is_long and all_copy)
        for request in decoding:
            request.spec_token_ids = request.spec_token_ids[:length]
        # vLLM pads a request that joins with one token to this many drafts.
        with temporarily(scheduler, "num_spec_tokens", length):
            return stock(*args, **kwargs)

    def _update_after_schedule(self, stock: Callable[..., None], step: SchedulerOutput) -> None:
        # The workers always propose the longest block, so its length can be chosen a step later.
        step.num_spec_tokens_to_schedule = self._long_lengths[-1]
        step.genesis_proposal = self._proposal
        stock(step)

    def _request(self, request_id: str) -> _Request:
        if request_id not in self._requests:
            self._requests[request_id] = _Request(from_drafter=self._depth)
        return self._requests[request_id]

    def _update_from_output(
        self, stock: Callable[..., Any], step: SchedulerOutput, output: ModelRunnerOutput
    ) -> Any:
        proposal = proposal_of(step)
        has_matches = isinstance(output, OutputWithMatches)
        for row, token_ids in enumerate(output.sampled_token_ids or ()):
            request_id = output.req_ids[row]
            if not token_ids or request_id not in self._scheduler.requests:
                continue
            request = self._request(request_id)
            if (from_lookup := len(token_ids) - 1 - request.from_drafter) > 0:
                engagement.count("GL8 accepted", from_lookup)
            match = output.matches[row] if has_matches else 0
            request.record.observe(len(token_ids), match)
            is_all_copied = proposal.skips_drafter or (proposal.prefers_match and match)
            request.from_drafter = 0 if is_all_copied else self._depth
        if proposal.prefers_match:
            engagement.count("GL8 long steps")
        if has_matches:
            engagement.count("GL8")
        for request_id in step.finished_req_ids:
            self._requests.pop(request_id, None)
        return stock(step, output)


def install(row_cost: float) -> None:
    @around(Scheduler, "__init__")
    def attach(stock: Callable[..., None], scheduler: Scheduler, *args: Any, **kwargs: Any) -> None:
        stock(scheduler, *args, **kwargs)
        if blocks := _config.blocks(scheduler.vllm_config):
            BlockPlanner(scheduler, blocks, row_cost)
