"""Builds the prompts of each kind of workload. Every arm gets the same prompt per request."""

import hashlib
import json
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from genesis_lab.schema import Section, lower_case
from genesis_lab.server import options
from genesis_lab.server.client import Client, Message
from genesis_lab.workloads import agent, arithmetic, needles, prompt_file, request_fields, rewrites
from genesis_lab.workloads.request_fields import TEMPLATE_OPTIONS

Kind = Literal[
    "prose",
    "code",
    "copy",
    "edit",
    "agent",
    "arithmetic",
    "length",
    "needle",
    "file",
    "perplexity",
]
QUESTIONS = {
    "prose": (
        "Write a long story about a lighthouse keeper who finds a message in a bottle.",
        "Explain at length how a river shapes the towns along it, from its source to the sea.",
        "Write an essay on what the printing press changed about everyday life.",
        "Describe a week of walking through mountains in late autumn, one day at a time.",
        "Write a letter to a friend about learning to bake bread, with every mistake you made.",
        "Tell the history of mapmaking to a curious twelve-year-old, in plenty of detail.",
        "Argue both sides of whether cities should close their centres to cars.",
        "Write the opening chapter of a mystery that is set on a night train.",
    ),
    "code": (
        "Write a Python class for a bank account with deposit, withdraw and transfer methods.",
        "Write a Python LRU cache on a doubly linked list, with type hints and unit tests.",
        "Write a C function that parses a line of CSV with quoted fields, and a main to test it.",
        "Write a JavaScript event emitter with on, once, off and emit, and show each in use.",
        "Write SQL tables for a library's books, members and loans, and five useful queries.",
        "Write Dijkstra's algorithm in Rust with a binary heap, and a test for it.",
        "Write a Python tokenizer and recursive-descent parser for arithmetic expressions.",
        "Write a Go HTTP server for a to-do list, with create, list, update and delete.",
    ),
}
# The kinds whose right answer is a source file.
CODING_KINDS = ("copy", "edit", "agent")
# The request fields that a workload has a key of its own for.
_OWN_KEYS = {
    "max_tokens": "output_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
}
# In a workload's name, a longer value of a request field is shown as its digest.
MAX_SHOWN_VALUE_LENGTH = 32
# The default length of a `perplexity` workload's passages.
PASSAGE_TOKENS = 2000
MIN_PASSAGE_TOKENS = 64
# One word from each line makes a sentence of filler.
_SENTENCE_PARTS = [
    choices.split()
    for choices in (
        "The A One That Every Another",
        "quiet old northern careful bright distant narrow patient young weary",
        "miller sailor teacher farmer clerk weaver doctor pilot mason baker judge guide",
        "found carried painted mended counted sold buried measured borrowed described",
        "two nine several twelve many forty some three",
        "lanterns maps barrels letters bridges clocks ropes coins windows saddles",
        "near beyond under inside behind above",
        "Oslo. Lima. Cairo. Perth. Turin. Quebec. Osaka. Dakar. Porto. Riga.",
    )
]


def filler(client: Client, length: int, seed: str) -> list[int]:
    """Returns exactly `length` tokens of made-up sentences."""
    rng = random.Random(seed)
    tokens: list[int] = []
    while (missing := length - len(tokens)) > 0:
        # A sentence has under 80 characters, so no piece runs far past the length.
        sentences = range(missing // 80 + 1)
        words = [rng.choice(choices) for _ in sentences for choices in _SENTENCE_PARTS]
        tokens += client.tokenize("".join(f" {word}" for word in words))
    return tokens[:length]


def _field_label(name: str, value: Any) -> str:
    text = json.dumps(value, sort_keys=True)
    if len(text) > MAX_SHOWN_VALUE_LENGTH:
        text = digest(text.encode())[:6]
    return f"{name}={text}"


class Workload(Section):
    """One entry of an experiment's `workloads`: the requests to send, and how to sample them."""

    kind: Annotated[Kind, BeforeValidator(lower_case)]
    prompt_tokens: int | None = Field(None, ge=1, le=2**21)
    output_tokens: int = Field(256, ge=8, le=2**16)
    requests: int = Field(3, ge=1, le=1000)
    warm_ups: int = Field(0, ge=0, le=100)
    streams: int = Field(1, ge=1, le=256)
    shared_tokens: int = Field(0, ge=0)
    file: str | None = Field(None, min_length=1)
    temperature: float = Field(0, ge=0, le=10)
    top_p: float = Field(1, gt=0, le=1)
    top_k: int = Field(0, ge=0)
    request: Annotated[dict[str, Any], AfterValidator(request_fields.normalised)] = Field(
        default_factory=dict
    )

    # Apart from `request`, so that the workload has the same name in every arm.
    _overrides: dict[str, Any] = PrivateAttr(default_factory=dict)

    def _check_perplexity(self) -> None:
        allowed_keys = {"kind", "file", "prompt_tokens", "requests"}
        if other_keys := self.model_dump(exclude=allowed_keys, exclude_defaults=True):
            raise ValueError(f"`perplexity` generates nothing, so it takes no {min(other_keys)}")
        if self.prompt_tokens and self.prompt_tokens < MIN_PASSAGE_TOKENS:
            raise ValueError(f"a passage needs {MIN_PASSAGE_TOKENS} prompt_tokens or more")

    @model_validator(mode="after")
    def _check_keys_of_kind(self) -> Self:
        if self.kind == "perplexity":
            self._check_perplexity()
            return self
        if (self.kind in ("length", "needle")) != bool(self.prompt_tokens):
            raise ValueError(
                "prompt_tokens goes with the kinds `length` and `needle`, which need it"
            )
        if (self.kind == "file") != bool(self.file):
            raise ValueError("`file` goes with the kind `file`, which needs it")
        if self.shared_tokens and not (
            self.kind == "length" and self.shared_tokens < (self.prompt_tokens or 0)
        ):
            raise ValueError("shared_tokens are the first of a longer prompt, of the kind `length`")
        if field := next((name for name in self.request if name in _OWN_KEYS), None):
            raise ValueError(f"write `{_OWN_KEYS[field]}` beside `kind`, not {field} in `request`")
        if self.prompt_tokens and TEMPLATE_OPTIONS in self.request:
            raise ValueError(f"`{self.kind}` uses no chat template, so no {TEMPLATE_OPTIONS}")
        if self.requests < self.streams:
            raise ValueError(f"{self.streams} streams need at least as many requests")
        if self.kind == "needle" and (
            (self.prompt_tokens or 0) < needles.MIN_PROMPT_TOKENS
            or self.output_tokens < needles.MIN_OUTPUT_TOKENS
        ):
            raise ValueError(
                f"a needle needs {needles.MIN_PROMPT_TOKENS} prompt_tokens and "
                f"{needles.MIN_OUTPUT_TOKENS} output_tokens, or more"
            )
        return self

    @property
    def name(self) -> str:
        """Returns the label that identifies it in results, such as `code, 4 streams`."""
        parts: list[str] = []
        if self.kind == "perplexity":
            parts.append(self.kind)
        if self.prompt_tokens:
            noun = {"needle": "haystack", "perplexity": "passages"}.get(self.kind, "prompt")
            parts.append(f"{self.prompt_tokens:,}-token {noun}")
        if self.file:
            parts.append(Path(self.file).name)
        elif self.kind in (*QUESTIONS, *CODING_KINDS, "arithmetic"):
            parts.append(self.kind)
        if self.shared_tokens:
            parts.append(f"{self.shared_tokens:,} shared")
        if self.streams > 1:
            parts.append(f"{self.streams} streams")
        if self.temperature:
            parts.append("sampled")
        parts += [_field_label(name, self.request[name]) for name in sorted(self.request)]
        return ", ".join(filter(None, parts))

    @property
    def shares_prefix(self) -> bool:
        """Whether its requests are meant to hit the prefix cache."""
        return self.kind == "agent" or bool(self.shared_tokens)

    def with_fields(self, fields: Mapping[str, Any]) -> Self:
        """Returns a copy of the same name whose requests have these fields. None removes one."""
        copy = self.model_copy()
        copy._overrides = options.merge(self._overrides, fields, keep_removals=True)
        return copy

    @property
    def fields(self) -> dict[str, Any]:
        """The fields that its own `request` and an arm's set."""
        return options.merge(self.request, self._overrides)

    @property
    def max_tokens(self) -> int:
        return int(self.fields.get("max_tokens", self.output_tokens))

    @property
    def is_sampled(self) -> bool:
        return bool(self.fields.get("temperature", self.temperature))

    @property
    def is_checkable(self) -> bool:
        """Whether each token should be the model's most likely one, as the output check assumes."""
        return not (self.is_sampled or request_fields.steering(self.fields))

    @property
    def _ignores_eos(self) -> bool:
        has_an_end = self.kind == "arithmetic" or request_fields.GRAMMARS & self.fields.keys()
        return bool(self.fields.get("ignore_eos", not has_an_end))

    @property
    def may_stop_early(self) -> bool:
        """Whether an answer of fewer than `max_tokens` is as it should be."""
        return not self._ignores_eos or bool(request_fields.STOP_RULES & self.fields.keys())

    def sampling(self, round_: int, request: int) -> dict[str, Any]:
        """Returns what a request sets beside its prompt and length. Arms get the same seeds."""
        parameters: dict[str, Any] = {}
        if self.is_sampled:
            parameters = self.model_dump(include={"temperature", "top_p", "top_k"})
            parameters["seed"] = 1000 * round_ + request
        if not self._ignores_eos:
            parameters["ignore_eos"] = False
        sent_otherwise = ("max_tokens", TEMPLATE_OPTIONS)
        return parameters | {
            name: value for name, value in self.fields.items() if name not in sent_otherwise
        }

    def _exchange(self, request: int) -> rewrites.Exchange:
        if self.kind == "agent":
            return agent.exchange(request, self.streams)
        return rewrites.copy(request) if self.kind == "copy" else rewrites.edit(request)

    def written_answer(self, request: int) -> str | None:
        """Returns the right reply to a request of `copy`, `edit` or `agent`, or else None."""
        return self._exchange(request).answer if self.kind in CODING_KINDS else None

    def _chat(self, round_: int, request: int) -> Sequence[Message]:
        if self.file:
            chats = prompt_file.read(self.file)
            return chats[request % len(chats)]
        if self.kind in CODING_KINDS:
            return self._exchange(request).messages
        if self.kind == "arithmetic":
            question = arithmetic.question(round_, request).text
        else:
            question = QUESTIONS[self.kind][request % len(QUESTIONS[self.kind])]
        return [{"role": "user", "content": question}]

    def _template_fields(self) -> dict[str, Any]:
        # A reasoning model would spend the timed tokens on thinking, and never reach the file.
        defaults = {"enable_thinking": False} if self.kind in CODING_KINDS else {}
        template_options = options.merge(defaults, self.fields.get(TEMPLATE_OPTIONS, {}))
        return {TEMPLATE_OPTIONS: template_options} if template_options else {}

    def prompt(self, client: Client, round_: int, request: int) -> list[int]:
        """Returns the token ids of a request's prompt. Warm-up requests have negative numbers."""
        if self.prompt_tokens is None:
            return client.tokenize_chat(self._chat(round_, request), **self._template_fields())
        tokens = filler(client, self.prompt_tokens, f"{self.prompt_tokens}/{round_}/{request}")
        tokens[: self.shared_tokens] = filler(client, self.shared_tokens, f"shared/{round_}")
        if self.kind == "needle":
            depth = (request % self.requests + 0.5) / self.requests
            return needles.needle_prompt(client, tokens, needles.passphrase(round_, request), depth)
        return tokens


def digest(tokens: Sequence[int]) -> str:
    """Returns a short hash of the tokens, which a run saves in their place."""
    return hashlib.sha256(repr(list(tokens)).encode()).hexdigest()[:16]
