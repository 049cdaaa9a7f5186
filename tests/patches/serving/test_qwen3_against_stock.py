"""Among what agents write, the Qwen3 patches deliver every reply that stock delivers, and more."""

import random

from genesis_lab.patches.serving._qwen3.adapter import Qwen3Parser
from genesis_lab.patches.serving._replay import Replay
from tests.patches.serving.agent_replies import TOOLS, is_right, random_reply

SEEDS = range(200)


def read_right(replay, seed):
    """Whether the seed's reply arrives right whole, and whether it does when streamed."""
    reply, rng = random_reply(seed), random.Random(seed)
    request = {"tools": TOOLS, "tool_choice": rng.choice(("auto", "required"))}
    whole = replay.whole_reply(reply.output, **request)
    streamed = replay.reply(reply.output, chunk_tokens=rng.choice((1, 3, 7, 20, 999)), **request)
    return is_right(reply, whole), is_right(reply, streamed)


def test_nothing_that_stock_delivers_is_lost(switch_on, monkeypatch):
    stock = Replay()
    stock_delivers = {seed for seed in SEEDS if any(read_right(stock, seed))}
    monkeypatch.setattr(Qwen3Parser, "values", Qwen3Parser.values)
    switch_on("P15")
    patched = Replay()
    we_deliver = {seed for seed in SEEDS if all(read_right(patched, seed))}

    # Stock must get many right and some wrong, or the comparison shows nothing.
    assert len(SEEDS) / 2 < len(stock_delivers) < len(SEEDS)
    assert [random_reply(seed).output for seed in stock_delivers - we_deliver] == []
    assert [random_reply(seed).output for seed in set(SEEDS) - we_deliver] == []
