"""Needle-in-a-haystack prompts: a passphrase is hidden in filler, and asked for at the end."""

import random

from genesis_lab.server.client import Client

# Several, because the first token of an answer comes from prefill, and decode is under test.
WORDS_PER_PHRASE = 4
MIN_PROMPT_TOKENS = 256
MIN_OUTPUT_TOKENS = 32
_WORDS = (
    "amber",
    "violin",
    "tiger",
    "copper",
    "meadow",
    "rocket",
    "pepper",
    "glacier",
    "falcon",
    "velvet",
    "orange",
    "marble",
    "thunder",
    "willow",
    "candle",
    "dragon",
    "silver",
    "garden",
)


def passphrase(round_: int, request: int) -> str:
    """Returns the passphrase of a request, which is the same for every arm."""
    rng = random.Random(f"needle/{round_}/{request}")
    return " ".join(rng.sample(_WORDS, WORDS_PER_PHRASE))


def needle_prompt(client: Client, filler: list[int], phrase: str, depth: float) -> list[int]:
    """Returns a prompt as long as the filler, with the phrase at `depth`, from 0 to 1."""
    opening = client.tokenize("Read these notes.", special_tokens=True)
    needle = client.tokenize(f"\n\nThe secret passphrase is: {phrase}.\n\n")
    question = client.tokenize("\n\nAs the notes said: The secret passphrase is:")
    haystack = filler[: len(filler) - len(opening) - len(needle) - len(question)]
    position = round(depth * len(haystack))
    return opening + haystack[:position] + needle + haystack[position:] + question
