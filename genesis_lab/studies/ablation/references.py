"""The servers that check an ablation's output, and the jobs that they get."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from genesis_lab.overlay.plugin import PREFIXES
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import options, precision
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.trials import SCORING, TIMING
from genesis_lab.workloads.scoring import REFERENCE_ENGINE, Answer, Scoring

UNCOMPRESSED = "reference (uncompressed)"


def why_unchecked(experiment: AblationExperiment, arm: str) -> str | None:
    server, workloads = experiment.servers[arm], experiment.timed_workloads
    reasons = {
        "a server that was already running": server.url,
        "dummy weights": server.dummy_weights,
        "synthetic acceptance": server.synthetic_acceptance,
        "every workload is sampled": all(workload.temperature for workload in workloads),
    }
    return next((why for why, holds in reasons.items() if holds), None)


def _plain(experiment: AblationExperiment, model: str, changes: dict[str, Any]) -> ServerSpec:
    """The experiment's server with no speculation and no patches."""
    changes = changes | {"speculative_config": None} | REFERENCE_ENGINE
    if model != experiment.model:
        changes["revision"] = None
    return ServerSpec(
        model,
        options.merged(experiment.engine, changes | experiment.reference.engine),
        {name: value for name, value in experiment.env.items() if not name.startswith(PREFIXES)},
        container=experiment.container.spec if experiment.container else None,
        consumer_kernels=experiment.consumer_kernels,
    )


def uncompressed(experiment: AblationExperiment) -> ServerSpec:
    """The model that distances and perplexities are measured from."""
    model = experiment.reference.model or experiment.model
    return _plain(experiment, model, dict.fromkeys(precision.CACHE_OPTIONS))


def stock_like(experiment: AblationExperiment, arm: ServerSpec) -> ServerSpec:
    """Stock with the arm's lossy choices, whose cost is then not held against the arm."""
    if experiment.min_agreement:
        model = experiment.reference.model or experiment.model
        return _plain(experiment, model, {"kv_cache_dtype": arm.engine.get("kv_cache_dtype")})
    names = [*precision.CACHE_OPTIONS, *precision.ARITHMETIC_OPTIONS]
    changes = dict.fromkeys(names) | precision.choices(arm)
    if precision.has_compressed_cache(arm):
        # A step reads its own tokens uncompressed, so its size is a lossy choice too.
        changes["max_num_batched_tokens"] = arm.engine.get("max_num_batched_tokens")
    return _plain(experiment, experiment.model, changes)


def with_context(spec: ServerSpec, tokens: int) -> ServerSpec:
    """An uncompressed cache may have no room for the context that the arms allow."""
    return replace(spec, engine=spec.engine | {"max_model_len": tokens})


def by_name(experiment: AblationExperiment) -> dict[str, tuple[ServerSpec, list[str]]]:
    """Each stock reference, with the arms that it scores."""
    references: dict[str, tuple[ServerSpec, list[str]]] = {}
    for arm, server in experiment.servers.items():
        if why_unchecked(experiment, arm):
            continue
        reference = stock_like(experiment, server)
        name = f"reference ({reference.features.kv_cache_dtype} cache)"
        if references.get(name, (reference,))[0] != reference:
            known = (other for other, (spec, _) in references.items() if spec == reference)
            name = next(known, f"reference (like {arm})")
        references.setdefault(name, (reference, []))[1].append(arm)
    return references


def _answers(experiment: AblationExperiment, trial: Trial) -> Iterator[Answer]:
    assert trial.round is not None
    results = trial.result["workloads"]
    for workload, result in zip(experiment.timed_workloads, results, strict=True):
        for number, request in enumerate([] if workload.temperature else result["requests"]):
            yield Answer(
                trial.id,
                workload,
                trial.round,
                number,
                request["prompt_digest"],
                request["prompt_tokens"],
                tuple(request["token_ids"]),
            )


def recorded(trials: Sequence[Trial], key: str) -> dict[str, list[dict[str, Any]]]:
    """By timing trial, its answers' "scores" or "distances"."""
    results = (trial.result for trial in trials if trial.kind == SCORING.name and trial.ok)
    return {id_: own for result in results for id_, own in result.get(key, {}).items()}


def _waiting(
    experiment: AblationExperiment, trials: Sequence[Trial], arms: Sequence[str]
) -> tuple[list[Answer], list[Answer]]:
    """The arms' answers that are yet to be scored, and those that are yet to be judged."""
    scores, distances = recorded(trials, "scores"), recorded(trials, "distances")
    unscored: list[Answer] = []
    unjudged: list[Answer] = []
    for trial in trials:
        if (
            trial.kind != TIMING.name
            or not trial.ok
            or trial.arm not in arms
            or trial.id in distances
        ):
            continue
        if trial.id not in scores:
            unscored += _answers(experiment, trial)
        # Scores of format 1 lack stock's choices.
        elif not experiment.min_agreement and "stock_choices" in scores[trial.id][0]:
            unjudged += map(Answer.with_score, _answers(experiment, trial), scores[trial.id])
    return unscored, unjudged


def _given_up(trials: Sequence[Trial]) -> set[str]:
    return {trial.arm for trial in trials if trial.kind == SCORING.name and not trial.ok}


def _judge(experiment: AblationExperiment) -> tuple[str, ServerSpec]:
    """A stock reference that is uncompressed saves a boot by judging too."""
    judge = uncompressed(experiment)
    same = (name for name, (spec, _) in by_name(experiment).items() if spec == judge)
    return next(same, UNCOMPRESSED), judge


def jobs(experiment: AblationExperiment, trials: Sequence[Trial]) -> list[Job]:
    """Those that can run now, in any order. The judge waits for the other references."""
    given_up = _given_up(trials)
    judge_name, judge = _judge(experiment)
    found: list[Job] = []
    for_the_judge: list[Answer] = []
    scored_elsewhere: list[Answer] = []
    for name, (server, arms) in by_name(experiment).items():
        unscored, unjudged = _waiting(experiment, trials, arms)
        # If the uncompressed model cannot boot, each reference judges with its own cache.
        judges = judge_name in given_up and not experiment.min_agreement
        if not judges:
            scored_elsewhere, unjudged = scored_elsewhere + unjudged, []
        if name == judge_name:
            for_the_judge = unscored
        elif (unscored or unjudged) and name not in given_up:
            found.append(Job(SCORING.name, name, None, server, Scoring(unscored, judges, unjudged)))
    if found or judge_name in given_up or not (for_the_judge or scored_elsewhere):
        return found
    if judge_name == UNCOMPRESSED:
        needed = max(answer.prompt_tokens + len(answer.token_ids) for answer in scored_elsewhere)
        judge = with_context(judge, needed)
    task = Scoring(for_the_judge, not experiment.min_agreement, scored_elsewhere)
    return [Job(SCORING.name, judge_name, None, judge, task)]


def boots_left(experiment: AblationExperiment, trials: Sequence[Trial], is_timing: bool) -> int:
    """While arms are still being timed, every reference has work to come."""
    judge_name = _judge(experiment)[0]
    names = set(by_name(experiment)) if is_timing else {job.arm for job in jobs(experiment, trials)}
    if names and not experiment.min_agreement and judge_name not in _given_up(trials):
        names.add(judge_name)
    return len(names)


def judged_by_own_cache(experiment: AblationExperiment, trials: Sequence[Trial]) -> bool:
    """Whether some distances are from stock with the arm's cache, for want of a better judge."""
    judges = {
        t.arm for t in trials if t.kind == SCORING.name and t.ok and t.result.get("distances")
    }
    return bool(judges - {_judge(experiment)[0], UNCOMPRESSED})
