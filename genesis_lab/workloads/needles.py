"""A passphrase hidden in filler, and asked for at the end."""

import random

from genesis_lab.server.client import Client

# Several, because the first token of an answer comes from prefill, and decode is under test.
WORDS_A_PHRASE = 4
MIN_PROMPT_TOKENS, MIN_OUTPUT_TOKENS = 256, 32
_WORDS = (
    *("amber", "violin", "tiger", "copper", "meadow", "rocket", "pepper", "glacier", "falcon"),
    *("velvet", "orange", "marble", "thunder", "willow", "candle", "dragon", "silver", "garden"),
)


def passphrase(round_: int, request: int) -> str:
    return " ".join(random.Random(f"needle/{round_}/{request}").sample(_WORDS, WORDS_A_PHRASE))


def hidden(client: Client, filler: list[int], phrase: str, depth: float) -> list[int]:
    """As long as the filler, with the phrase that share of the way in."""
    opening = client.tokenize("Read these notes.", special_tokens=True)
    needle = client.tokenize(f"\n\nThe secret passphrase is: {phrase}.\n\n")
    question = client.tokenize("\n\nAs the notes said: The secret passphrase is:")
    hay = filler[: len(filler) - len(opening) - len(needle) - len(question)]
    at = round(depth * len(hay))
    return opening + hay[:at] + needle + hay[at:] + question
