"""A quick look for garbled output, which needs no second server.

A server that decodes wrongly still reads a prompt rightly, and then disagrees with its own answer.
"""

from genesis_lab.server.client import Client
from genesis_lab.workloads.prompts import QUESTIONS

ANSWER_TOKENS = 48
# Prefill and decode may read a quantised cache differently, so this is laxer than an ablation.
MIN_AGREEMENT = 0.6
# It repeats itself, so that n-gram speculation has something to draft.
_QUESTION = f"Copy this twice, then do it: {QUESTIONS['code'][0]}"


def request(client: Client, max_model_len: int) -> tuple[list[int], int]:
    """Returns the prompt, and the length of its answer."""
    prompt = client.tokenize_chat([{"role": "user", "content": _QUESTION}])
    return prompt[-(max_model_len // 2) :], min(ANSWER_TOKENS, max_model_len // 4)


def agreement(client: Client, max_model_len: int) -> float:
    """Returns the share of a greedy answer's tokens that the server's prefill ranks first."""
    prompt, max_tokens = request(client, max_model_len)
    answer = client.generate(prompt, max_tokens).token_ids
    return client.count_top_ranked(prompt, answer) / len(answer)
