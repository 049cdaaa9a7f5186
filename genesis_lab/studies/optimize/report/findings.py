"""The answer in sentences, and the few lines to paste into a thread."""

import math
import os
from collections.abc import Iterator

from genesis_lab.privacy import make_scrubber
from genesis_lab.report import ratios
from genesis_lab.report.provenance import caveat_sentence, join_with_and, provenance
from genesis_lab.report.real_use_results import PASSED
from genesis_lab.studies.optimize.checks import NOT_CHECKED
from genesis_lab.studies.optimize.planning.gains import Gain
from genesis_lab.studies.optimize.planning.space import Config
from genesis_lab.studies.optimize.planning.steps import Stop
from genesis_lab.studies.optimize.report import words
from genesis_lab.studies.optimize.report.results import (
    Results,
    decode_speed,
    first_token_rate,
)

_WHY_IT_STOPPED = {
    Stop.EXHAUSTED: "No other config is expected to boot and meet the needs.",
    Stop.CONVERGED: "No other config is expected to be faster.",
    Stop.BUDGET: "The search ran out of time or boots, so a faster config may remain.",
}


def gain_text(gain: Gain) -> str:
    if math.isnan(gain.low):
        return f"{gain.ratio:.2f}x (too few boots for an interval)"
    return ratios.with_interval(gain.ratio, gain.low, gain.high)


def headline(results: Results) -> str:
    run, winner = results.run, results.winner
    if results.ending is None:
        boots = "1 boot" if len(run.trials) == 1 else f"{len(run.trials)} boots"
        return f"The search is not finished after {boots}, so nothing is confirmed"
    context = f"{run.journal.needs.context:,} tokens"
    if winner is None and results.configs[results.yours].fault:
        return "No config that was tried meets the needs, so nothing is changed"
    if winner is None:
        return "Nothing was confirmed to beat your config, so nothing is changed"
    name = run.name_of(winner).capitalize()
    gain = results.gains(results.yours).get(winner)
    if gain and gain.is_confirmed:
        return f"{name} has {gain_text(gain)} the speed of yours, and serves {context}"
    return f"{name} meets the needs, with {context}, and your config does not"


def _against_yours(results: Results, winner: Config) -> Iterator[str]:
    """Yields the winner's decode speed and wait on each workload, over the user's own."""
    for index, workload in enumerate(results.run.journal.workloads):
        decode = results.workload_gains(index, decode_speed).get(winner)
        first_token = results.workload_gains(index, first_token_rate).get(winner)
        if decode and first_token:
            yield (
                f"{workload.name}: it decodes {gain_text(decode)} as fast, and its first token "
                f"comes {gain_text(first_token)} as soon."
            )


def _against_simple(results: Results, winner: Config) -> Iterator[str]:
    simple = results.simple
    if simple == winner:
        yield "It is your config with `recommended` added. Nothing else that was tried beat that."
    elif simple:
        gain = results.gains(simple)[winner]
        verdict = "" if gain.is_confirmed else ", which does not confirm a gain"
        over_yours = results.gains(results.yours).get(simple)
        alone = f" That alone has {gain_text(over_yours)} the speed of yours." if over_yours else ""
        yield (
            f"Against your config with `recommended` added ({results.run.name_of(simple)}), it has "
            f"{gain_text(gain)} the speed{verdict}.{alone}"
        )


def check_sentences(results: Results, config: Config) -> Iterator[str]:
    checks = results.checks_of(config)
    if passed := [f"{check.name} ({check.detail})" for check in checks if check.result == PASSED]:
        yield f"Passed: {'; '.join(passed)}."
    names_by_reason: dict[str, list[str]] = {}
    for check in (check for check in checks if check.result == NOT_CHECKED):
        names_by_reason.setdefault(check.detail, []).append(check.name)
    for reason, names in names_by_reason.items():
        yield f"Not checked: {join_with_and(names)} ({reason})."


def _winner_sentences(results: Results, winner: Config) -> Iterator[str]:
    yield f"Changes: {', '.join(words.changes(results.run, winner))}."
    gain = results.gains(results.yours).get(winner)
    if gain and not gain.is_confirmed:
        yield f"It has {gain_text(gain)} the speed of yours, which is no confirmed gain."
    yield from _against_yours(results, winner)
    yield from _against_simple(results, winner)
    yield from check_sentences(results, winner)
    levels = results.run.journal.space.changed_levels(winner)
    lossy = [f"{name}={level.label}" for name, level in levels.items() if level.is_lossy]
    if lossy:
        yield f"What may cost quality: {join_with_and(lossy)}."


def _search_sentence(results: Results) -> str:
    configs = results.configs.values()
    failed = sum(bool(found.fault) for found in configs if found.config != results.yours)
    sentence = (
        f"Configs tried beside yours: {len(configs) - bool(configs)} of "
        f"{results.run.journal.space.size:,}. Failed: {failed}. Boots: {len(results.run.trials)}."
    )
    if results.ending is None:
        return f"{sentence} Run it again to go on."
    return f"{sentence} {_WHY_IT_STOPPED[results.ending.stop]}"


def sentences(results: Results) -> list[str]:
    lines: list[str] = []
    if results.winner:
        lines += _winner_sentences(results, results.winner)
    else:
        for config, gain in results.gains(results.yours).items():
            name = results.run.name_of(config)
            lines.append(f"On fresh boots, {name} had {gain_text(gain)} the speed of yours.")
    own = results.configs.get(results.yours)
    if own and own.fault:
        lines.append(f"Your config failed ({own.fault.kind}): {words.shortened(own.fault.detail)}.")
    return [*lines, _search_sentence(results)]


def method(results: Results) -> str:
    return f"{provenance(results.run)} {caveat_sentence(results.run)}".strip()


def lines_to_paste(results: Results) -> list[str]:
    """Returns the result with what a stranger needs to judge it, and without the user's paths."""
    run, winner = results.run, results.winner
    lines = [
        f"genesis-lab optimize: {headline(results)}.",
        method(results),
        words.needs_sentence(run),
    ]
    if winner:
        speeds = (results.configs[config].speed for config in (results.yours, winner))
        before, after = (f"{speed:,.1f}" if speed else "none" for speed in speeds)
        verdicts = (f"{check.name} {check.result}" for check in results.checks_of(winner))
        lines += [
            f"Output tok/s with prefill: {before} before, {after} after, on "
            f"{words.workload_names(run)}.",
            f"Changes: {', '.join(words.changes(run, winner))}.",
            f"Checks: {', '.join(verdicts)}.",
        ]
    return list(map(make_scrubber(os.environ), lines))
