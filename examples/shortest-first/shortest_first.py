"""EX1: under `--scheduling-policy priority`, serve the shortest waiting prompt first."""

from collections.abc import Callable, Mapping
from typing import Any

from genesis_lab.extend import Patch, Tunable, around, count, number

STEP = Tunable("GENESIS_EX1_STEP", "1", "tokens that make one rank", number(int, 1, 10**6))


def install(settings: Mapping[str, Any]) -> None:
    from vllm.v1.core.sched.scheduler import Scheduler

    @around(Scheduler, "add_request")
    def rank(stock: Callable[..., None], scheduler: Any, request: Any) -> None:
        if scheduler.scheduler_config.policy == "priority" and request.priority == 0:
            request.priority = request.num_prompt_tokens // settings[STEP.variable]
            count("EX1")
        stock(scheduler, request)


PATCHES = (
    Patch(
        id="EX1",
        name="shortest-prompt-first",
        flag="GENESIS_ENABLE_EX1",
        purpose="A short question waits behind long prompts. This ranks requests by length.",
        applies_when="the scheduling policy is priority",
        applies=lambda engine: True,
        install=install,
        counts="requests ranked",
        depends_on=("vllm.v1.core.sched.scheduler:Scheduler.add_request",),
        credit="Shortest job first",
        tunables=(STEP,),
        fingerprint="4a801c0900a0",
    ),
)
