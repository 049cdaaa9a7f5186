"""Scores a text through a server's cache. Neither the text nor its tokens are saved in a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from genesis_lab import files
from genesis_lab.errors import InputError
from genesis_lab.overlay.receipts import engagement_counts
from genesis_lab.server.client import Client, ServerError
from genesis_lab.server.launch import Server
from genesis_lab.workloads.prompts import Workload, digest
from genesis_lab.workloads.results import PerplexityResult, ScoredText

# A story, an explanation and a program, which a language model wrote for this project.
DEFAULT_TEXT = Path(__file__).with_name("perplexity.txt")
MAX_BYTES = 64 * 2**20
MIN_CHARACTERS = 200
# Neighbouring tokens share their errors, so an interval takes each block of them as one sample.
BLOCK_TOKENS = 128
# A bound on what has to be tokenised of a long file.
MAX_CHARACTERS_PER_TOKEN = 16


def read(file: str | None) -> str:
    """Returns the text to score, from this file or the default one.

    A guessed encoding would be scored as noise, so only Unicode encodings are accepted.
    """
    path = Path(file).expanduser() if file else DEFAULT_TEXT
    try:
        text = files.read_text(path, MAX_BYTES)
        if "\0" in text:
            raise InputError("it is not text.")
        if len(text.strip()) < MIN_CHARACTERS:
            raise InputError(f"it has under {MIN_CHARACTERS} characters, too few to score.")
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    return text


def passages(client: Client, workload: Workload, length: int) -> list[list[int]]:
    """Returns the text's first `requests` passages, each with the model's BOS token, if any."""
    bos = client.tokenize("", special_tokens=True)[:1]
    text_tokens = length - len(bos)
    text = read(workload.file)[: workload.requests * text_tokens * MAX_CHARACTERS_PER_TOKEN]
    tokens = client.tokenize(text)[: workload.requests * text_tokens]
    pieces = (
        bos + tokens[start : start + text_tokens] for start in range(0, len(tokens), text_tokens)
    )
    return [piece for piece in pieces if len(piece) > 1]


def _block_losses(logprobs: Sequence[float]) -> list[tuple[int, float]]:
    """Returns each block's number of tokens, and their summed negative log-probability."""
    blocks = (
        logprobs[start : start + BLOCK_TOKENS] for start in range(0, len(logprobs), BLOCK_TOKENS)
    )
    return [(len(block), round(-sum(block), 4)) for block in blocks]


def score_text(client: Client, workload: Workload, length: int) -> ScoredText:
    """Returns what a run saves of one text: its name, a digest, and the losses of its blocks."""
    tokens: list[int] = []
    blocks = []
    for passage in passages(client, workload, length):
        logprobs = client.prompt_logprobs(passage)
        if not all(isinstance(logprob, int | float) for logprob in logprobs):
            raise ServerError("it gave a token a log-probability that is not a number")
        tokens += passage
        blocks += _block_losses(logprobs)
    return {"name": workload.name, "digest": digest(tokens), "blocks": blocks}


@dataclass(frozen=True)
class Perplexity:
    """A task that scores each perplexity workload on a server."""

    # Each workload, with the length of its passages.
    workloads: Sequence[tuple[Workload, int]]

    def __call__(self, server: Server) -> PerplexityResult:
        before = engagement_counts(server.receipts())
        texts = [score_text(server.client, workload, length) for workload, length in self.workloads]
        after = engagement_counts(server.receipts())
        engaged = {patch_id: count - before[patch_id] for patch_id, count in after.items()}
        return {"texts": texts, "engaged": engaged}
