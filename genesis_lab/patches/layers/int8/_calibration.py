"""Measures each layer's input channels at boot, on a text that is the same for every server.

No request takes part in this, so none can change another's result.
"""

import contextlib
from unittest import mock

import torch
from vllm.config import ModelConfig
from vllm.tokenizers import TokenizerLike
from vllm.tokenizers.registry import cached_tokenizer_from_config
from vllm.v1.worker.gpu import warmup
from vllm.v1.worker.gpu_worker import Worker

from genesis_lab.patches.layers.int8._products import Product

NUM_TOKENS = 256
# Which channels are strong depends little on the text, but this has several kinds of it.
TEXT = """Our ferry timetable is wrong again. Please read the log, and tell me what to change.

2031-04-17 06:42:09 WARN tide=3.85 m, berth 2 closed, next={"pier": "North", "delay_min": 25}

def next_sailing(sailings, now):
    later = [s for s in sailings if s.departs > now and not s.cancelled]
    return min(later, key=lambda s: s.departs, default=None)

The harbour master thinks that the clocks went forward overnight, while the crew blame the fog.
If the crossing is 14 km and the boat makes 21 km/h, it takes 14 / 21 * 60 = 40 minutes.

| Day | Passengers | Cars |
|---|---|---|
| Monday | 312 | 47 |

Les passagers attendent sur le quai depuis une heure. 渡轮明天早上七点出发。Паром опаздывает.

Explain the cause step by step, and then write a short, polite notice for the waiting room.
"""


def encode(tokenizer: TokenizerLike) -> list[int]:
    """Returns the text as a request would bring it. A model's first tokens are its largest."""
    if not getattr(tokenizer, "chat_template", None):
        return list(tokenizer.encode(TEXT))
    chat = tokenizer.apply_chat_template([{"role": "user", "content": TEXT}], tokenize=False)
    return list(tokenizer.encode(chat, add_special_tokens=False))


def _token_ids(model_config: ModelConfig) -> list[int]:
    if tokenizer := cached_tokenizer_from_config(model_config):
        # A template may refuse the chat, and a boot must not die of that.
        with contextlib.suppress(Exception):
            return encode(tokenizer)
    # Any tokens find most of the strong channels.
    return [i % model_config.get_vocab_size() for i in range(NUM_TOKENS)]


def run_text(worker: Worker) -> None:
    """Prefills the text, by the means with which vLLM warms up. Every rank must call this."""
    ids = _token_ids(worker.model_config)
    num_tokens = min(len(ids), NUM_TOKENS, worker.model_runner.max_num_tokens)
    with mock.patch.object(warmup, "_warmup_token_ids", lambda _, count: ids[:count]):
        warmup.run_mixed_prefill_decode_warmup(
            worker.model_runner,
            worker.execute_model,
            worker.sample_tokens,
            num_tokens,
            prefill_only_fallback=True,
        )


class ChannelSizes:
    """An observer that keeps each layer's last product, and the squares of all its inputs."""

    def __init__(self) -> None:
        self.products: dict[int, Product] = {}
        self._squares: dict[int, torch.Tensor] = {}

    def __call__(self, product: Product) -> None:
        address = product.weight.codes.data_ptr()
        self.products[address] = product._replace(x=product.x.new_empty(0))
        squares = product.x.float().square().sum(0)
        self._squares[address] = self._squares.get(address, 0) + squares

    def sizes(self, address: int) -> torch.Tensor | None:
        """Returns the length of each column of a layer's inputs, or None if they mean nothing."""
        has_meaning = self.products[address].has_shared_channels
        return self._squares[address].sqrt() if has_meaning else None
