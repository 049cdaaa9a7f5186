"""What a timed workload asked of a server, which decides the patched paths that it can reach."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Traffic:
    """Timed requests are completions of token ids: no chat template or parser sees them."""

    longest_prompt_tokens: int
    max_num_batched_tokens: int
    prefix_cache_hits: int = 0
    speculative: bool = False
    # How many drafts the server verified.
    drafts: int = 0
    sampled: bool = False

    @property
    def longest_step_tokens(self) -> int:
        """The longest step of one request. Several requests may fill a larger one, or not."""
        return min(self.longest_prompt_tokens, self.max_num_batched_tokens)


# Each function below can be a patch's `why_unreached`.


def always_reached(traffic: Traffic) -> None:
    return None


def needs_chat(traffic: Traffic) -> str:
    return "timed requests are plain completions, not chat"


def needs_drafts(traffic: Traffic) -> str | None:
    return None if traffic.drafts else "no draft was verified"


def needs_plain_decode(traffic: Traffic) -> str | None:
    return "with speculation, steps verify drafts instead" if traffic.speculative else None


def needs_cached_tokens(traffic: Traffic) -> str | None:
    spans_steps = traffic.longest_prompt_tokens > traffic.max_num_batched_tokens
    if spans_steps or traffic.prefix_cache_hits:
        return None
    return "no prompt was longer than a step or had a cached prefix"


def needs_long_step(traffic: Traffic, tokens: int) -> str | None:
    """Give `tokens` with `functools.partial`."""
    if traffic.longest_step_tokens >= tokens:
        return None
    return f"no prompt filled a step with {tokens} tokens"
