"""Among what agents write, the Qwen3 patches deliver every reply that stock delivers, and more."""

import random

from genesis_lab.patches.serving._qwen3.adapter import Qwen3Parser
from genesis_lab.patches.serving._replay import Replay
from tests.patches.serving.agent_replies import TOOLS, is_correct, random_reply

SEEDS = range(200)


def check_whole_and_streamed(replay, seed):
    """Returns whether the seed's reply is parsed correctly whole, and whether streamed."""
    reply, rng = random_reply(seed), random.Random(seed)
    request = {"tools": TOOLS, "tool_choice": rng.choice(("auto", "required"))}
    whole = replay.whole_reply(reply.output, **request)
    streamed = replay.streamed_reply(
        reply.output, chunk_tokens=rng.choice((1, 3, 7, 20, 999)), **request
    )
    return is_correct(reply, whole), is_correct(reply, streamed)


def test_nothing_that_stock_delivers_is_lost(switch_on, monkeypatch):
    stock_replay = Replay()
    stock_passes = {seed for seed in SEEDS if any(check_whole_and_streamed(stock_replay, seed))}
    monkeypatch.setattr(Qwen3Parser, "converter_class", Qwen3Parser.converter_class)
    switch_on("P15")
    patched_replay = Replay()
    patched_passes = {seed for seed in SEEDS if all(check_whole_and_streamed(patched_replay, seed))}

    # Stock must get many right and some wrong, or the comparison shows nothing.
    assert len(SEEDS) / 2 < len(stock_passes) < len(SEEDS)
    assert [random_reply(seed).output for seed in stock_passes - patched_passes] == []
    assert [random_reply(seed).output for seed in set(SEEDS) - patched_passes] == []
