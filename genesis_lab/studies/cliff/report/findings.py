"""What a cliff study found, in sentences computed from its probes."""

import shlex

from genesis_lab.report import real_use
from genesis_lab.report.provenance import join_with_and
from genesis_lab.server import deaths, options
from genesis_lab.studies.cliff import search
from genesis_lab.studies.cliff.edges import Edge
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.memory_settings import (
    ADMISSION,
    DEATH,
    NO_BOOT,
    MemorySettingResult,
    best,
    best_of_each_arm,
    setting_results,
)
from genesis_lab.workloads import ceilings
from genesis_lab.workloads.ceilings import Probe

OUTCOMES = {
    ceilings.SERVED: "served",
    ceilings.REJECTED: "rejected",
    ceilings.HUNG: "hung",
    ceilings.TIMED_OUT: "timed out",
    deaths.REFUSED: "refused at boot",
    deaths.OOM_AT_BOOT: "out of memory at boot",
    deaths.OOM_AT_RUNTIME: "out of memory",
    deaths.OTHER_CRASH: "crashed",
}
SITES = {"gdn": "GDN", "ffn": "feed-forward", "draft": "drafter", "graph": "graphs"}
_FLAGS = ("gpu_memory_utilization", "kv_cache_memory_bytes", "max_model_len")


def outcome(probe: Probe) -> str:
    site = f" ({SITES.get(probe.site, probe.site)})" if probe.site else ""
    return OUTCOMES[probe.outcome] + site


def setting(ledge: MemorySettingResult) -> str:
    if ledge.setting is None:
        size = options.whole_number(ledge.experiment.servers[ledge.arm].engine, _FLAGS[1])
        return f"a {size / 2**30:.3g} GiB cache" if size else "vLLM's own sizing"
    if ledge.experiment.utilisation:
        return f"utilisation {ledge.setting:g}"
    return f"a {ledge.setting:g} GiB cache"


def status(edge: Edge) -> str:
    if edge.max_flaky_length:
        return f"flickers: {edge.max_flaky_length:,} got through at times"
    if edge.undecided_from:
        return f"undecided from {edge.undecided_from:,}: timed out"
    if not edge.is_closed:
        return "not narrowed down"
    return "confirmed" if edge.is_confirmed else "seen on one boot"


def headline(run: CliffRun) -> str:
    found, experiment = setting_results(run.experiment, run.trials), run.experiment
    top = max(best_of_each_arm(found), key=lambda ledge: ledge.longest, default=None)
    if top is None:
        goal = f"{experiment.target:,} tokens" if experiment.target else "a prompt"
        return (
            f"No setting that was tried serves {goal}" if found else "No setting has an answer yet"
        )
    verb = "serves" if experiment.run_time_ceilings else "boots for"
    length = f"{experiment.target:,}" if experiment.target else f"up to {top.longest:,}"
    fatal = sum(ledge.ends_in == DEATH for ledge in found)
    rest = f"; at {fatal} of {len(found)} settings a server that booted then fails" if fatal else ""
    return f"With {setting(top)}, {top.arm} {verb} prompts of {length} tokens{rest}"


def _margin(top: MemorySettingResult, own: list[MemorySettingResult]) -> str:
    if top.ends_in == DEATH:
        edge = min((e for e in top.edges.values() if e.high), key=lambda e: e.high or 0)
        return (
            f"Its margin is under {(edge.high or 0) - top.longest:,} tokens: only that "
            "max_model_len keeps a fatal prompt out."
        )
    if top.ends_in != ADMISSION:
        return "Its margin is not known, since longer prompts are undecided."
    at, sides = own.index(top), []
    for others in (reversed(own[:at]), own[at + 1 :]):
        if (near := next((o for o in others if o.ends_in in (NO_BOOT, DEATH)), None)) is not None:
            fails = "does not boot" if near.ends_in == NO_BOOT else "fails at run time"
            sides.append(f"{setting(near)} {fails}")
    if sides:
        return f"Its margin ends before the nearest failure: {join_with_and(sides)}."
    return "No setting that was tried failed at run time." if own[1:] else ""


def _of_an_arm(arm: str, own: list[MemorySettingResult]) -> list[str]:
    lines = []
    if top := best(own):
        engine = search.best_server(top).engine
        flags = shlex.join(options.arguments({k: engine[k] for k in _FLAGS if k in engine}))
        lines.append(f"The best setting for {arm} is {flags}. {_margin(top, own)}".strip())
    for ledge in own:
        if ledge.ends_in == NO_BOOT and ledge.admission.failure:
            lines.append(f"With {setting(ledge)}, {arm} was {outcome(ledge.admission.failure)}.")
        for ceiling, edge in ledge.edges.items():
            if edge.failure or edge.undecided_from:
                served = f"served {edge.low:,} tokens" if edge.low else "was not served"
                end = f", then {outcome(edge.failure)} by {edge.high:,}" if edge.failure else ""
                lines.append(
                    f"With {setting(ledge)}, {arm} admits {ledge.max_model_len:,} tokens. "
                    f"{_SUBJECTS[ceiling]} {served}{end}; {status(edge)}."
                )
    return lines


_SUBJECTS = {
    "prompt": "One prompt:",
    "chat": "A growing chat:",
    "concurrent": "Each of several streams:",
}


def sentences(run: CliffRun) -> list[str]:
    found, lines = setting_results(run.experiment, run.trials), []
    stopped = search.why_stopped(run.experiment, run.trials)
    for arm in run.experiment.servers:
        own = [ledge for ledge in found if ledge.arm == arm]
        failed = [t.cause for t in run.trials if t.arm == arm and not search.is_valid_result(t)]
        lines += _of_an_arm(arm, own)
        untried = len({*run.experiment.settings} - {ledge.setting for ledge in own})
        if stopped:
            continue
        if failed and untried:
            lines.append(f"{arm} failed to boot, and not for lack of memory: {failed[-1]}")
        elif untried:
            lines.append(f"Settings that {arm} has yet to try: {untried}. Run it again to resume.")
    return lines + ([stopped] if stopped else []) + real_use.sentences(run)
