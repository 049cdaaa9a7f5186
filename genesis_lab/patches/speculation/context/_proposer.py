"""GL8 in a worker's step: the lookup, its block joined to the drafter's, and how it is verified."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.gpu.async_utils import AsyncOutput
from vllm.v1.worker.gpu.input_batch import InputBatch
from vllm.v1.worker.gpu.model_runner import GPUModelRunner

from genesis_kernels.lookup.search import Lookup
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.speculation.context._messages import Proposal, proposal_of, with_matches


class _MatchesInFlight(NamedTuple):
    on_host: torch.Tensor
    copied: torch.Event


class Proposer:
    """Wraps the drafter of a runner that has loaded its models."""

    def __init__(self, runner: GPUModelRunner, drafter_depth: int) -> None:
        self._requests = runner.req_states
        self._depth = drafter_depth
        self._lookup = Lookup(
            runner.max_num_reqs, runner.num_speculative_steps, runner.vocab_size, runner.device
        )
        self._proposal = Proposal()
        self._matches: _MatchesInFlight | None = None
        # By request: whether its first drafts may be other than those that the drafter sampled.
        self._may_be_copied = np.zeros(runner.max_num_reqs, dtype=bool)
        around(runner, "execute_model")(self._execute_model)
        around(runner, "sample_tokens")(self._sample_tokens)
        around(runner.speculator, "add_request")(self._add_request)
        around(runner.speculator, "propose")(self._propose)
        # The metrics then count the drafts that were scheduled, and not the whole block.
        around(runner, "_get_num_drafted_and_verified")(lambda stock, batch: (None, None))
        if runner.speculator.use_draft_logits:
            around(runner.rejection_sampler, "_verify_in_chunks")(self._verify)

    def _execute_model(
        self,
        stock: Callable[..., Any],
        scheduler_output: SchedulerOutput,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        self._proposal = proposal_of(scheduler_output)
        return stock(scheduler_output, *args, **kwargs)

    def _sample_tokens(self, stock: Callable[..., Any], *args: Any) -> Any:
        self._matches = None
        output = stock(*args)
        if self._matches:
            output.genesis_matches = self._matches
        return output

    def _add_request(self, stock: Callable[..., None], req_index: int, request: Any) -> None:
        self._lookup.anchors[req_index].zero_()
        stock(req_index, request)

    def _look_up(self, batch: InputBatch) -> None:
        max_length = int(batch.num_computed_tokens_np.max()) + batch.num_tokens
        texts, lengths = self._requests.all_token_ids.gpu, self._requests.total_len.gpu
        self._lookup(texts, lengths, batch.idx_mapping, max_length)
        matches = self._lookup.matches[: batch.num_reqs]
        # Before the drafter runs, so that the step's output does not wait for it.
        self._matches = _MatchesInFlight(
            matches.to("cpu", non_blocking=True, copy=True), torch.Event()
        )
        self._matches.copied.record()

    def _propose(
        self, stock: Callable[..., torch.Tensor], input_batch: InputBatch, *args: Any, **kwargs: Any
    ) -> torch.Tensor:
        if kwargs.get("dummy_run"):
            return stock(input_batch, *args, **kwargs)
        proposal = self._proposal
        # vLLM asks for no drafts if the step holds only unfinished prompts.
        wants_drafts = kwargs["num_speculative_tokens"] > 0
        if wants_drafts and proposal.looks_up:
            self._look_up(input_batch)
        runs_drafter = wants_drafts and not proposal.skips_drafter
        kwargs["num_speculative_tokens"] = self._depth if runs_drafter else 0
        drafts = stock(input_batch, *args, **kwargs)

        block = self._lookup.drafts[: input_batch.num_reqs]
        head = block[:, : self._depth]
        if runs_drafter and proposal.prefers_match:
            torch.where(self._lookup.is_good[: len(block)], head, drafts, out=head)
        elif runs_drafter:
            head.copy_(drafts)
        self._may_be_copied[input_batch.idx_mapping_np] = proposal.prefers_match
        # vLLM fills a block that it did not ask for with -1, which a later step must not embed.
        return block if wants_drafts else block.clone()

    def _verify(
        self,
        stock: Callable[..., Any],
        logits: torch.Tensor,
        batch: InputBatch,
        draft_logits: object,
        *args: Any,
    ) -> Any:
        """Verifies copied tokens as certain ones, which is exact for sampled drafts as well."""
        is_long = batch.num_draft_tokens_per_req.max() > self._depth
        if is_long or self._may_be_copied[batch.idx_mapping_np].any():
            draft_logits = None
        return stock(logits, batch, draft_logits, *args)


def send_matches_with_outputs() -> None:
    @around(AsyncOutput, "get_output")
    def get_output(
        stock: Callable[..., ModelRunnerOutput], pending: AsyncOutput
    ) -> ModelRunnerOutput:
        output = stock(pending)
        if not (matches := getattr(pending, "genesis_matches", None)):
            return output
        matches.copied.synchronize()
        return with_matches(output, matches.on_host.tolist())
