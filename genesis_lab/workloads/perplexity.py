"""Scores a text through a server's cache. Neither the text nor its tokens are saved in a run."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genesis_lab import files
from genesis_lab.errors import InputError
from genesis_lab.overlay.receipts import engagement_counts
from genesis_lab.server.client import Client, ServerError
from genesis_lab.server.launch import Server
from genesis_lab.workloads.prompts import Workload, digest

# A story, an explanation and a program, which a language model wrote for this project.
DEFAULT_TEXT = Path(__file__).with_name("perplexity.txt")
MAX_BYTES, MIN_CHARACTERS = 64 * 2**20, 200
# Neighbouring tokens share their errors, so an interval takes each block of them as one sample.
BLOCK_TOKENS = 128
# A bound on what has to be tokenised of a long file.
MAX_CHARACTERS_A_TOKEN = 16


def read(file: str | None) -> str:
    """A guessed encoding would be scored as noise, so only Unicode's are taken."""
    path = Path(file).expanduser() if file else DEFAULT_TEXT
    try:
        files.require_regular_file(path)
        raw = files.read_limited(path, MAX_BYTES)
        text = files.normalise_text(raw.decode(json.detect_encoding(raw)))
        if "\0" in text:
            raise InputError("it is not text.")
        if len(text.strip()) < MIN_CHARACTERS:
            raise InputError(f"it has under {MIN_CHARACTERS} characters, too few to score.")
    except UnicodeDecodeError:
        raise InputError(f"{file}: it is not Unicode text. Save it as UTF-8.") from None
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    return text


def passages(client: Client, workload: Workload, length: int) -> list[list[int]]:
    """The first `requests` passages of the text. Each starts as the model expects a text to."""
    start = client.tokenize("", special_tokens=True)[:1]
    room = length - len(start)
    text = read(workload.file)[: workload.requests * room * MAX_CHARACTERS_A_TOKEN]
    tokens = client.tokenize(text)[: workload.requests * room]
    pieces = (start + tokens[at : at + room] for at in range(0, len(tokens), room))
    return [piece for piece in pieces if len(piece) > 1]


def _blocks(logprobs: Sequence[float]) -> list[tuple[int, float]]:
    """(tokens, their summed negative log-probability)."""
    blocks = (logprobs[at : at + BLOCK_TOKENS] for at in range(0, len(logprobs), BLOCK_TOKENS))
    return [(len(block), round(-sum(block), 4)) for block in blocks]


@dataclass(frozen=True)
class Perplexity:
    # Each workload, with the length of its passages.
    workloads: Sequence[tuple[Workload, int]]

    def __call__(self, server: Server) -> dict[str, Any]:
        client, before, texts = server.client, engagement_counts(server.receipts()), []
        for workload, length in self.workloads:
            own = passages(client, workload, length)
            logprobs = [client.prompt_logprobs(passage) for passage in own]
            if not all(isinstance(logprob, int | float) for each in logprobs for logprob in each):
                raise ServerError("it gave a token a log-probability that is not a number")
            blocks = [block for each in logprobs for block in _blocks(each)]
            text_digest = digest([token for passage in own for token in passage])
            texts.append({"name": workload.name, "digest": text_digest, "blocks": blocks})
        after = engagement_counts(server.receipts())
        return {"texts": texts, "engaged": {id_: n - before[id_] for id_, n in after.items()}}
