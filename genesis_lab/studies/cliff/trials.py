"""The kind of trial that a cliff study records: one boot, with its probes."""

from typing import NotRequired

from typing_extensions import TypedDict

from genesis_lab.runs.servers.trial import Trial, TrialKind
from genesis_lab.server import crashes
from genesis_lab.workloads.ceilings import Probe


class ProbeRecord(TypedDict):
    """The fields of a `Probe` that are not None."""

    ceiling: str
    tokens: int
    outcome: str
    site: NotRequired[str]
    reached: NotRequired[int]
    failed_by: NotRequired[int]
    estimate: NotRequired[int]
    seconds: NotRequired[float]
    first_token_seconds: NotRequired[float]
    cached_tokens: NotRequired[int]
    preemptions: NotRequired[int]
    cause: NotRequired[str]


class CliffResult(TypedDict):
    # The utilisation or cache size, or None if the engine was left as it is.
    setting: float | None
    # The longest `max_model_len` that was worth trying.
    limit: int
    # The first is the boot itself.
    probes: list[ProbeRecord]
    # The fields of `BootMemoryStats` that the server logged.
    figures: NotRequired[dict[str, float]]
    # By patch, how often it had run after the boot, and after the last probe that it survived.
    engaged_at_boot: NotRequired[dict[str, int]]
    engaged: NotRequired[dict[str, int]]


CLIFF = TrialKind("cliff", CliffResult)


def probes_of(trial: Trial[CliffResult]) -> list[Probe]:
    """Returns the trial's probes, of which the first is the boot itself."""
    return [Probe(**record) for record in trial.result["probes"]]


def is_valid_result(trial: Trial) -> bool:
    """A boot that failed for lack of memory is a result. One that failed otherwise is not."""
    if trial.kind == CLIFF.name and trial.outcome == "boot_failed":
        return probes_of(trial)[0].outcome in (crashes.REFUSED, crashes.OOM_AT_BOOT)
    return trial.ok
