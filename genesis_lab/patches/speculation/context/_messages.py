"""What the scheduler and the workers tell each other about a step."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import ModelRunnerOutput


class Proposal(NamedTuple):
    """How the drafts are made at the end of a step. The lookup always gives the block's tail."""

    looks_up: bool = True
    # A good match then takes the place of the drafter's tokens.
    prefers_match: bool = False
    # The drafter then only keeps its cache up to date.
    skips_drafter: bool = False


def proposal_of(scheduler_output: SchedulerOutput) -> Proposal:
    """Returns the step's proposal. vLLM's warm-up makes steps that have none."""
    return getattr(scheduler_output, "genesis_proposal", Proposal())


@dataclass(slots=True)
class OutputWithMatches(ModelRunnerOutput):
    # For each of `req_ids`, the length of the good match after its new tokens, or 0.
    matches: list[int] = field(default_factory=list)


_OUTPUT_FIELDS = [stock_field.name for stock_field in fields(ModelRunnerOutput)]


def with_matches(output: ModelRunnerOutput, matches: list[int]) -> OutputWithMatches:
    stock_fields = {name: getattr(output, name) for name in _OUTPUT_FIELDS}
    return OutputWithMatches(**stock_fields, matches=matches)
