"""Says in sentences what a tuning run found."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from genesis_lab.report.provenance import join_with_and
from genesis_lab.studies.tuning import candidates, folder, search, tables
from genesis_lab.studies.tuning.folder import TuningRun
from genesis_lab.studies.tuning.tables import ShapeResult


def format_settings(settings: Mapping[str, object]) -> str:
    """Returns settings, or a shape, as in `warps=4 stages=3`."""
    return " ".join(f"{key}={str(value).lower()}" for key, value in settings.items())


def shape_label(run: TuningRun, shape: int) -> str:
    """Returns a shape's number, and the keys that set it apart from the run's other shapes."""
    shapes = run.plan.shapes
    distinctive = {
        key: value
        for key, value in shapes[shape].items()
        if any(other.get(key) != value for other in shapes)
    }
    return f"{shape + 1}: {format_settings(distinctive or {'rows': shapes[shape]['rows']})}"


def _architecture(run: TuningRun) -> str:
    return f"SM {run.card['architecture'] / 10}"


def hardware(run: TuningRun) -> str:
    """Returns the name of the GPU, or of the CPU if no GPU was used."""
    return str(run.card["name"] or f"a CPU ({run.rig['cpu']})")


def _gpu_was_shared(run: TuningRun) -> bool:
    return any(tuning_pass.other_gpu_users for tuning_pass in run.passes)


def caveats(run: TuningRun) -> list[str]:
    """Returns phrases for what may have spoilt the times."""
    return ["a GPU that another process was using"] if _gpu_was_shared(run) else []


def provenance(run: TuningRun, num_shapes_shown: int | None = None) -> str:
    """Returns what was tuned, where and when, and whether a figure leaves shapes out."""
    libraries = run.rig["libraries"]
    tensor_parallel = " or ".join(map(str, run.experiment.tensor_parallel))
    where = f"timed on {run.card['name']}" if run.is_timed else f"compiled for {_architecture(run)}"
    text = (
        f"{run.plan.kernel} at the shapes of {run.experiment.model} (tensor parallel "
        f"{tensor_parallel}), {where} on {run.created[:10]} with Triton {libraries['triton']} and "
        f"torch {libraries['torch']}, on random inputs."
    )
    if _gpu_was_shared(run):
        text += " Another process was using the GPU, so the times may be off."
    if num_shapes_shown is not None and num_shapes_shown < len(run.plan.shapes):
        text += f" Shows {num_shapes_shown} of {len(run.plan.shapes)} shapes."
    return text


def format_range(values: Iterable[float], format_spec: str) -> str:
    """Returns "LOW to HIGH", or one number if both ends read the same."""
    ordered = sorted(values)
    low = format(ordered[0], format_spec)
    high = format(ordered[-1], format_spec)
    return low if low == high else f"{low} to {high}"


def _speedup_phrases(results: Sequence[ShapeResult], with_default: bool = True) -> list[str]:
    """Returns one phrase per baseline, such as "1.08x as fast as the default"."""
    speedups: dict[str, list[float]] = {}
    for result in results:
        for name, speedup in result.speedups().items():
            if name != tables.DEFAULT:
                speedups.setdefault(name, []).append(speedup)
            elif with_default:
                speedups.setdefault("the default", []).append(speedup)
    return [
        f"{format_range(ratios, '.2f')}x as fast as {name}" for name, ratios in speedups.items()
    ]


def headline(run: TuningRun) -> str:
    """Returns the run's main finding, without a full stop."""
    if not run.candidates:
        return "No candidate has been tried yet"
    if not run.is_timed:
        num_without_spills = sum(
            candidate.outcome == folder.CHECKED and not candidate.spill_bytes
            for candidate in run.candidates.values()
        )
        return (
            f"{num_without_spills} of {len(run.candidates)} candidates are right and fit "
            f"{_architecture(run)} without spills; none was timed"
        )
    results = tables.results(run)
    if not results:
        return "No candidate passed" if run.finals else "No shape has had its final yet"
    if all(result.default_won for result in results):
        return f"The default is as fast as any of {len(run.candidates)} candidates"
    speedups = [result.speedups()[tables.DEFAULT] for result in results if result.default]
    if not speedups:
        return "The default failed, and another candidate passed"
    return f"Tuned, {run.plan.kernel} is {format_range(speedups, '.2f')}x as fast as its default"


def speedup_over_rivals(run: TuningRun) -> str:
    """Returns the winners' speed-up over the rivals, or over the default if there are none."""
    results = tables.results(run)
    phrases = _speedup_phrases(results, with_default=False) or _speedup_phrases(results)
    return f"The winner is {join_with_and(phrases)}" if phrases else headline(run)


def _winner_sentence(run: TuningRun, result: ShapeResult) -> str:
    winner = format_settings(result.settings)
    phrases = _speedup_phrases([result], with_default=not result.default_won)
    if result.default_won:
        winner += " (the default)"
    sentence = f"{winner} takes {tables.geomean_us(result.winner):.1f} µs"
    if phrases:
        sentence += f", {join_with_and(phrases)}"
    return f"Shape {shape_label(run, result.shape)}. {sentence}."


def _cost_sentence(run: TuningRun) -> str:
    seconds = sum(tuning_pass.seconds for tuning_pass in run.passes)
    builds = sum(tuning_pass.builds for tuning_pass in run.passes)
    cached_builds = sum(tuning_pass.cached_builds for tuning_pass in run.passes)
    outcomes = Counter(candidate.outcome for candidate in run.candidates.values())
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    return (
        f"{len(run.candidates)} candidates took {seconds:.0f} s, with {builds} Triton builds "
        f"({cached_builds} already cached): {counts}."
    )


def sentences(run: TuningRun) -> list[str]:
    """Returns the sentences under the headline: each shape's winner, the caveats and the cost."""
    results = tables.results(run)
    lines = [_winner_sentence(run, result) for result in results]
    for shape in run.finals.keys() - {result.shape for result in results}:
        lines.append(f"Shape {shape_label(run, shape)}. No candidate passed.")
    if results and len(run.plan.contexts) > 1:
        contexts = join_with_and([f"{context:,}" for context in run.plan.contexts])
        lines.append(f"Times and ratios are geometric means over {contexts} tokens.")
    for candidate in run.candidates.values():
        if candidate.is_default and (candidate.cause or candidate.spill_bytes):
            problem = candidate.cause or f"it spills {candidate.spill_bytes} bytes"
            lines.append(f"The default of shape {candidate.shape + 1}: {problem}.")
    if run.candidates and not run.is_timed:
        lines.append("Outputs were checked in Triton's interpreter, on a miniature of each shape.")
    if not search.is_finished(run):
        lines.append("The run is unfinished. Run it again to go on.")
    if run.candidates:
        lines.append(_cost_sentence(run))
    if any(candidate.outcome == folder.DROPPED for candidate in run.candidates.values()):
        lines.append(
            "A dropped candidate gave the right output, but took over "
            f"{candidates.DROP_SLOWDOWN} times as long as the best one before it."
        )
    return lines
