"""What a tuning run found, in sentences computed from its trials."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from genesis_lab.errors import InputError
from genesis_lab.report.provenance import join_with_and
from genesis_lab.studies.tuning import folder, search
from genesis_lab.studies.tuning import tables as analysis
from genesis_lab.studies.tuning.folder import TuningRun


def spelt(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={str(value).lower()}" for key, value in settings.items())


def shape_name(run: TuningRun, shape: int) -> str:
    """Its number, and what sets it apart from the run's other shapes."""
    shapes = run.plan.shapes
    own = {k: v for k, v in shapes[shape].items() if any(s.get(k) != v for s in shapes)}
    return f"{shape + 1}: {spelt(own or {'rows': shapes[shape]['rows']})}"


def chosen_shapes(
    run: TuningRun, numbers: Sequence[int], ready: Iterable[int], most: int
) -> list[int]:
    """Indices of the shapes with those numbers, or else of the first few that are ready."""
    if not set(numbers) <= set(range(1, len(run.plan.shapes) + 1)):
        raise InputError(f"the run's shapes are numbered 1 to {len(run.plan.shapes)}.")
    ready = sorted(set(ready))
    return [shape for shape in ready if shape + 1 in numbers] if numbers else ready[:most]


def architecture(run: TuningRun) -> str:
    return f"SM {run.card['architecture'] / 10}"


def provenance(run: TuningRun, shown: int | None = None) -> str:
    libraries = run.rig["libraries"]
    ranks = " or ".join(map(str, run.experiment.tensor_parallel))
    where = f"timed on {run.card['name']}" if run.is_timed else f"compiled for {architecture(run)}"
    text = (
        f"{run.plan.kernel} at the shapes of {run.experiment.model} (tensor parallel {ranks}), "
        f"{where} on {run.created[:10]} with Triton {libraries['triton']} and torch "
        f"{libraries['torch']}, on random inputs."
    )
    if any(sitting.other_gpu_users for sitting in run.sittings):
        text += " Another process was using the GPU, so the times may be off."
    if shown is not None and shown < len(run.plan.shapes):
        text += f" Shows {shown} of {len(run.plan.shapes)} shapes."
    return text


def span(values: Iterable[float], form: str) -> str:
    ends = sorted(values)
    return " to ".join(dict.fromkeys(format(end, form) for end in (ends[0], ends[-1])))


def _against(results: Sequence[analysis.Result]) -> list[str]:
    ratios: dict[str, list[float]] = {}
    for result in results:
        for name, ratio in result.speedups().items():
            ratios.setdefault(name, []).append(ratio)
    names = {analysis.DEFAULT: "the default"}
    return [f"{span(r, '.2f')}x as fast as {names.get(n, n)}" for n, r in ratios.items()]


def clean(run: TuningRun) -> list[folder.Candidate]:
    return [c for c in run.candidates.values() if c.outcome == folder.CHECKED and not c.spill_bytes]


def headline(run: TuningRun) -> str:
    if not run.is_timed:
        return (
            f"{len(clean(run))} of {len(run.candidates)} candidates are right and fit "
            f"{architecture(run)} without spills; none was timed"
        )
    if not (results := analysis.results(run)):
        return "No candidate passed" if run.finals else "No shape has had its final yet"
    if all(result.winner is result.default for result in results):
        return f"The default is as fast as any of {len(run.candidates)} candidates"
    gains = [r.speedups()[analysis.DEFAULT] for r in results if r.default]
    if not gains:
        return "The default failed, and another candidate passed"
    return f"Tuned, {run.plan.kernel} is {span(gains, '.2f')}x as fast as its default"


def rivalry(run: TuningRun) -> str:
    against = _against(analysis.results(run))
    return f"The winner is {join_with_and(against[1:] or against)}" if against else headline(run)


def _effort(run: TuningRun) -> str:
    seconds = sum(sitting.seconds for sitting in run.sittings)
    builds = sum(sitting.builds for sitting in run.sittings)
    cached = sum(sitting.cached_builds for sitting in run.sittings)
    outcomes = Counter(candidate.outcome for candidate in run.candidates.values()).most_common()
    return (
        f"{len(run.candidates)} candidates took {seconds:.0f} s, with {builds} Triton builds "
        f"({cached} already cached): {', '.join(f'{n} {outcome}' for outcome, n in outcomes)}."
    )


def sentences(run: TuningRun) -> list[str]:
    lines, results = [], analysis.results(run)
    for result in results:
        kept = " (the default)" if result.winner is result.default else ""
        against = _against([result])[bool(kept) :]
        lines.append(
            f"Shape {shape_name(run, result.shape)}. {spelt(result.settings)}{kept} takes "
            f"{analysis.score(result.winner):.1f} µs{', ' * bool(against)}{join_with_and(against)}."
        )
    for shape in run.finals.keys() - {result.shape for result in results}:
        lines.append(f"Shape {shape_name(run, shape)}. No candidate passed.")
    if results and len(run.plan.contexts) > 1:
        contexts = join_with_and([f"{context:,}" for context in run.plan.contexts])
        lines.append(f"Times and ratios are geometric means over {contexts} tokens.")
    for candidate in run.candidates.values():
        if candidate.is_default and (candidate.cause or candidate.spill_bytes):
            fate = candidate.cause or f"it spills {candidate.spill_bytes} bytes"
            lines.append(f"The default of shape {candidate.shape + 1}: {fate}.")
    if not run.is_timed:
        lines.append("Outputs were checked in Triton's interpreter, on a miniature of each shape.")
    if not search.is_finished(run):
        lines.append("The run is unfinished. Run it again to go on.")
    return [*lines, _effort(run)]
