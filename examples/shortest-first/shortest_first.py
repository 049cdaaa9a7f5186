"""EX1: under `--scheduling-policy priority`, serve the shortest waiting prompt first."""

from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.extend import Patch, Tunable, around, count, number

STEP = Tunable("GENESIS_EX1_STEP", "1", "prompt tokens per priority level", number(int, 1, 10**6))


def install(settings: Mapping[str, Any]) -> None:
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.request import Request

    @around(Scheduler, "add_request")
    def add_request(stock: Callable[..., None], scheduler: Scheduler, request: Request) -> None:
        if scheduler.scheduler_config.policy == "priority" and request.priority == 0:
            request.priority = request.num_prompt_tokens // settings[STEP.variable]
            count("EX1")
        stock(scheduler, request)


PATCHES = (
    Patch(
        id="EX1",
        name="shortest-prompt-first",
        purpose="A short question waits behind long prompts. This ranks requests by length.",
        applies_when="the scheduling policy is priority",
        install=install,
        counts="requests ranked",
        depends_on=("vllm.v1.core.sched.scheduler:Scheduler.add_request",),
        credit="Shortest job first",
        tunables=(STEP,),
        fingerprint="4a801c0900a0",
    ),
)
