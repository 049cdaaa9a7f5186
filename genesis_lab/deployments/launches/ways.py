"""Joins the launches of every way through a script. What they disagree on becomes unknown."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from genesis_lab.deployments.bash.context import Context
from genesis_lab.deployments.bash.state import Conditions, Start, deciding_questions
from genesis_lab.deployments.launches.launch import FURTHER_ARGUMENTS, Launch, Unknowns
from genesis_lab.findings import Finding, join_truncated

# The value of an option or a variable that a way does not give, as `--assume` spells it.
UNSET = "unset"


class Way(NamedTuple):
    launch: Launch
    conditions: Conditions
    start: Start


def _agreed(
    ways: Sequence[Way], settings_of: Callable[[Launch], tuple[dict[str, Any], Unknowns]]
) -> tuple[dict[str, Any], Unknowns]:
    """Returns the settings that all ways give alike, and the questions that decide the others."""
    settings = [settings_of(way.launch) for way in ways]
    names = (name for known, open_ones in settings for name in (*known, *open_ones))
    agreed: dict[str, Any] = {}
    unknowns: Unknowns = {}
    for name in dict.fromkeys(names):
        values = [json.dumps(known.get(name), sort_keys=True) for known, _ in settings]
        asked = [question for _, open_ones in settings for question in open_ones.get(name, ())]
        if len(set(values)) == 1 and not any(name in open_ones for _, open_ones in settings):
            agreed[name] = settings[0][0][name]
        else:
            results = [(value, way.conditions) for value, way in zip(values, ways, strict=True)]
            unknowns[name] = list(dict.fromkeys([*deciding_questions(results), *asked]))
    return agreed, unknowns


def _setup(launch: Launch) -> tuple[dict[str, Any], Unknowns]:
    known = {"its image": launch.image, "its mounts": launch.mounts, "its ports": launch.ports}
    return known, launch.unknown_setup


def _value_text(launch: Launch, name: str) -> str | None:
    """Returns an option's or a variable's value as `--assume` spells it, unless it is unknown."""
    if name in launch.unknown_options or name in launch.unknown_variables:
        return None
    value = launch.engine.get(name, launch.environment.get(name, UNSET))
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _assumed_ways(ways: Sequence[Way], assumptions: Sequence[str]) -> Sequence[Way]:
    """Returns the ways whose settings have the values that the user assumes for them."""
    for name, _, text in (assumption.partition("=") for assumption in assumptions):
        ways = [way for way in ways if _value_text(way.launch, name) == text] or ways
    return ways


def _distance_from_the_file(launch: Launch) -> tuple[int, int]:
    """Orders the ways, with the one first that leaves the most of the file's variables alone."""
    changed = launch.environment.items() ^ launch.declared_environment.items()
    return len(launch.unknown_options) + len(launch.unknown_variables), len(changed)


def _possible_values(ways: Sequence[Way], names: Iterable[str]) -> dict[str, list[str]]:
    """Returns the values that the ways give each setting. The first values are all of one way."""
    launches = sorted((way.launch for way in ways), key=_distance_from_the_file)
    texts = {name: [_value_text(launch, name) for launch in launches] for name in names}
    return {
        name: [text for text in dict.fromkeys(values) if text is not None]
        for name, values in texts.items()
        if values[0] is not None and name != FURTHER_ARGUMENTS
    }


def join_into(launch: Launch, ways: Sequence[Way], context: Context) -> None:
    """Makes `launch` what the ways have in common."""
    ways = _assumed_ways(ways, context.assumptions)
    engine, unknown_options = _agreed(ways, lambda one: (one.engine, one.unknown_options))
    environment, unknown_variables = _agreed(
        ways, lambda one: (one.environment, one.unknown_variables)
    )
    _, unknown_setup = _agreed(ways, _setup)
    possible_values = _possible_values(ways, [*unknown_options, *unknown_variables])
    first = ways[0].launch
    findings = [f for f in first.findings if all(f in way.launch.findings for way in ways)]
    vars(launch).update(vars(first))
    launch.engine, launch.unknown_options = engine, unknown_options
    launch.environment, launch.unknown_variables = environment, unknown_variables
    launch.unknown_setup, launch.possible_values = unknown_setup, possible_values
    launch.starts = list(dict.fromkeys(way.start for way in ways))
    launch.other_commands = [*first.other_commands, *context.external_commands]
    launch.script_variables = list(context.read_names)
    launch.findings = [*findings, *_script_findings(context)]


def _script_findings(context: Context) -> Iterator[Finding]:
    """Yields the ways in which reading the script may differ from running it."""
    if context.has_syntax_error:
        yield Finding("warning", "Part of the script is not valid shell, so it may be misread.")
    if context.missing_scripts:
        names = join_truncated(context.missing_scripts)
        yield Finding(
            "warning", f"These could not be read here, and are taken to set nothing: {names}."
        )
    if names := join_truncated(context.not_followed):
        yield Finding("warning", f"These are not followed, and may change the launch: {names}.")
    yield from unset_findings(f"${name}" for name in context.unset_names)


def unset_findings(names: Iterable[str]) -> Iterator[Finding]:
    """Yields a note on the variables that were used with no value, if there are any."""
    if listed := join_truncated(names):
        yield Finding("note", f"{listed} had no value here, and so read as empty.")


def stop_message(context: Context) -> str | None:
    """Returns where a script that starts nothing has exited, if it has."""
    if context.last_exit is None:
        return None
    line = context.last_exit.line
    return f"with the variables here, its script exits at line {line}, before it starts vLLM."
