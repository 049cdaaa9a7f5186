"""The target's logits while it samples: from a shortlist where that is exact, else in full."""

from collections.abc import Callable
from copy import deepcopy

import torch
from vllm.distributed import tensor_model_parallel_all_gather
from vllm.v1.worker.gpu.model_runner import GPUModelRunner

from genesis_kernels.head import rough
from genesis_lab.overlay import engagement
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.layers.heads._copies import Head
from genesis_lab.patches.layers.heads._requests import SamplingStep
from genesis_lab.patches.layers.heads._settings import MAX_ROWS

# How many rows of a head in host memory are brought to the GPU at once.
STAGED_ROWS = 4096


class TargetHead:
    """Stands in for the product with the target's head.

    GL4 needs it too, since its hot tokens follow the target's logits.
    """

    def __init__(self, runner: GPUModelRunner, head: Head) -> None:
        self.head = head
        # Set while the runner samples. Prompt logprobs and dummy runs come outside that.
        self.step: SamplingStep | None = None
        self.hot: rough.HotTokens | None = None
        self.is_on_host = False
        self.model_reorders_tokens = False
        self._runner = runner
        self._copy: rough.RoughHead | None = None
        self._given_product: torch.Tensor | None = None
        for processor in head.processors:
            around(processor, "_apply_head")(self._apply_head)

    def use_shortlists(self, copy: rough.RoughHead, sigmas: float) -> None:
        weight = self.head.weight
        ones = weight.new_ones(1, weight.shape[1])
        # Gemma's multimodal model, for one, suppresses some tokens after its head.
        level = self._model_logits(self.head.new_logits(ones).fill_(1), ones)
        self.model_reorders_tokens = (
            bool(level.min() != level.max()) or level.shape[1] < self.head.layer.org_vocab_size
        )
        self._sigmas = sigmas
        # So that every rank decides alike, this goes by the smallest shard, which is the last.
        layer = self.head.layer
        smallest_shard = layer.org_vocab_size - (layer.tp_size - 1) * len(layer.weight)
        self._max_top_k = rough.num_slices(smallest_shard) // 2
        max_rows = self._runner.max_num_reqs * self._runner.decode_query_len
        self._doubts = rough.Doubts(max_rows, weight.device)
        self._doubts_on_host = torch.zeros(
            2, dtype=torch.int64, device="cpu", pin_memory=weight.is_cuda
        )
        counts = self._doubts_on_host.numpy()
        engagement.watch("GL5 doubtful rows", lambda: int(counts[0]))
        engagement.watch("GL5 tokens added", lambda: int(counts[1]))
        self._copy = copy

    def _apply_head(
        self,
        stock: Callable[..., torch.Tensor],
        lm_head: torch.nn.Module,
        hidden: torch.Tensor,
        bias: torch.Tensor | None,
    ) -> torch.Tensor:
        if lm_head is not self.head.layer or bias is not None or not hidden.numel():
            return stock(lm_head, hidden, bias)
        if self._given_product is not None:
            return self._given_product
        if self.step and (top_k := self._top_k_for_shortlist(self.step, len(hidden))):
            return self._shortlisted_product(self.step, hidden.contiguous(), top_k)
        logits = self._staged_product(hidden) if self.is_on_host else stock(lm_head, hidden, bias)
        if self.step:
            self._follow(self.step, logits)
        return logits

    def _top_k_for_shortlist(self, step: SamplingStep, num_rows: int) -> int | None:
        """Returns how many best logits of a row must be exact, or None for the full head."""
        if self._copy is None:
            return None
        top_k = step.needed_top_k()
        if top_k and top_k <= self._max_top_k and (num_rows <= MAX_ROWS or self.is_on_host):
            return top_k
        engagement.count("GL5 full heads")
        return None

    def _shortlisted_product(
        self, step: SamplingStep, hidden: torch.Tensor, top_k: int
    ) -> torch.Tensor:
        """Returns exact logits for every token that may be among the best, and lower for the rest.

        A token is left out only if its upper bound ranks no higher than `top_k` exact logits.
        """
        kernels = self.head.kernels
        weight = self.head.weight
        logits = self.head.new_logits(hidden)
        kernels.score(logits, self._copy, hidden, sigmas=self._sigmas)
        self._follow(step, logits)

        if self.model_reorders_tokens or step.reorders_tokens():
            listed_ids, _ = kernels.shortlist(
                logits, self._rank(step, logits, hidden), weight, hidden
            )
            ranking = self._rank(step, logits, hidden)
            listed_ranks = ranking.gather(1, listed_ids)
        else:
            ranking = logits
            listed_ids, listed_ranks = kernels.shortlist(logits, ranking, weight, hidden)
        if self.head.layer.tp_size > 1:
            listed_ranks = tensor_model_parallel_all_gather(listed_ranks)
        cutoff = listed_ranks.topk(top_k).values[:, -1]

        kernels.widen(logits, ranking, weight, hidden, listed_ids, cutoff, self._doubts)
        self._doubts_on_host.copy_(self._doubts.counts, non_blocking=True)
        engagement.count("GL5")
        return logits

    def _model_logits(self, product: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        """Returns what the model makes of this product: gathered over ranks, capped and scaled."""
        self._given_product = product
        try:
            return self._runner.model_state.compute_sample_logits(hidden)
        finally:
            self._given_product = None

    def _rank(self, step: SamplingStep, logits: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        """Returns this shard's logits as top-k will see them."""
        processed = step.process(self._model_logits(logits.clone(), hidden))
        shard = processed[:, self.head.first_id :]
        if (missing := len(self.head.weight) - shard.shape[1]) > 0:
            return torch.nn.functional.pad(shard, (0, missing), value=-torch.inf)
        return shard

    def _staged_product(self, hidden: torch.Tensor) -> torch.Tensor:
        """Returns the full product with a head in host memory, which crosses the bus just once."""
        weight = self.head.layer.weight.data
        logits = hidden.new_empty(*hidden.shape[:-1], len(weight))
        parts = zip(weight.split(STAGED_ROWS), logits.split(STAGED_ROWS, dim=-1), strict=True)
        for rows, part in parts:
            part.copy_(hidden @ rows.clone().T)
        return logits

    def _follow(self, step: SamplingStep, logits: torch.Tensor) -> None:
        if self.hot is not None:
            seen_ids = step.batch.input_ids[: step.batch.num_tokens]
            self.head.kernels.follow(self.hot, logits, seen_ids, self.head.first_id)

    def warm_up(self, num_rows: int) -> None:
        """Compiles the kernels of a step with this many rows, and leaves no trace."""
        kernels = self.head.kernels
        weight = self.head.weight
        hidden = weight.new_ones(num_rows, weight.shape[1])
        logits = self.head.new_logits(hidden)
        if self._copy is not None:
            kernels.score(logits, self._copy, hidden)
            doubts = rough.Doubts(num_rows, weight.device)
            no_cutoff = torch.full(
                (num_rows,), torch.inf, dtype=torch.float32, device=weight.device
            )
            for ranking in (logits, logits.float()):
                listed_ids, _ = kernels.shortlist(logits, ranking, weight, hidden)
                kernels.widen(logits, ranking, weight, hidden, listed_ids, no_cutoff, doubts)
        if self.hot is not None:
            no_ids = self.hot.ids[0, :0]
            kernels.follow(deepcopy(self.hot), logits, no_ids, self.head.first_id)
