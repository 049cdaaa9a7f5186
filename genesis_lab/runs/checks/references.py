"""The servers that check the arms' output, and the jobs that they get."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from genesis_lab.overlay.plugin import PREFIXES
from genesis_lab.runs.checks.experiment import TimedExperiment
from genesis_lab.runs.checks.trials import SCORING, TIMING
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import options, precision
from genesis_lab.server.spec import ServerSpec
from genesis_lab.workloads import request_fields
from genesis_lab.workloads.results import AnswerDistance, AnswerScore, TimingResult
from genesis_lab.workloads.scoring import REFERENCE_ENGINE, Answer, Scoring

UNCOMPRESSED = "reference (uncompressed)"


def why_unchecked(experiment: TimedExperiment, arm: str) -> str | None:
    """Returns why the arm's output cannot be checked, or None if it can."""
    server = experiment.servers[arm]
    workloads = experiment.timed_workloads_of(arm)
    steering = {name for workload in workloads for name in request_fields.steering(workload.fields)}
    reasons = {
        "a server that was already running": server.url,
        "dummy weights": server.dummy_weights,
        "synthetic acceptance": server.synthetic_acceptance,
        "every workload is sampled": all(workload.is_sampled for workload in workloads),
        f"its requests set {', '.join(sorted(steering))}": not any(
            workload.is_checkable for workload in workloads
        ),
    }
    return next((why for why, holds in reasons.items() if holds), None)


def _reference_server(
    experiment: TimedExperiment, model: str, changes: dict[str, Any]
) -> ServerSpec:
    """Returns the experiment's server with no speculation and no patches."""
    changes = changes | {"speculative_config": None} | REFERENCE_ENGINE
    if model != experiment.model:
        changes["revision"] = None
    return ServerSpec(
        model,
        options.merge(experiment.engine, changes | experiment.reference.engine),
        {name: value for name, value in experiment.env.items() if not name.startswith(PREFIXES)},
        container=experiment.container.spec if experiment.container else None,
        consumer_kernels=experiment.consumer_kernels,
    )


def uncompressed_server(experiment: TimedExperiment) -> ServerSpec:
    """Returns the server that distances and perplexities are measured from."""
    model = experiment.reference.model or experiment.model
    return _reference_server(experiment, model, dict.fromkeys(precision.CACHE_OPTIONS))


def stock_server_like(experiment: TimedExperiment, arm: ServerSpec) -> ServerSpec:
    """Returns stock with the arm's lossy choices, whose cost is then not held against the arm."""
    if experiment.min_agreement:
        model = experiment.reference.model or experiment.model
        return _reference_server(
            experiment, model, {"kv_cache_dtype": arm.engine.get("kv_cache_dtype")}
        )
    names = [*precision.CACHE_OPTIONS, *precision.ARITHMETIC_OPTIONS]
    changes = dict.fromkeys(names) | precision.non_default_options(arm)
    if precision.has_compressed_cache(arm):
        # A step reads its own tokens uncompressed, so its size is a lossy choice too.
        changes["max_num_batched_tokens"] = arm.engine.get("max_num_batched_tokens")
    return _reference_server(experiment, experiment.model, changes)


def with_max_model_len(spec: ServerSpec, tokens: int) -> ServerSpec:
    """Shortens the context, since an uncompressed cache may have no room for the arms' own."""
    return replace(spec, engine=spec.engine | {"max_model_len": tokens})


def stock_references(experiment: TimedExperiment) -> dict[str, tuple[ServerSpec, list[str]]]:
    """Returns each stock reference by name, with the arms that it scores."""
    references: dict[str, tuple[ServerSpec, list[str]]] = {}
    for arm, server in experiment.servers.items():
        if why_unchecked(experiment, arm):
            continue
        reference = stock_server_like(experiment, server)
        name = f"reference ({reference.features.kv_cache_dtype} cache)"
        if references.get(name, (reference,))[0] != reference:
            known = (other for other, (spec, _) in references.items() if spec == reference)
            name = next(known, f"reference (like {arm})")
        references.setdefault(name, (reference, []))[1].append(arm)
    return references


def _answers(experiment: TimedExperiment, trial: Trial[TimingResult]) -> Iterator[Answer]:
    assert trial.round is not None
    results = trial.result["workloads"]
    for workload, result in zip(experiment.timed_workloads_of(trial.arm), results, strict=True):
        if not workload.is_checkable:
            continue
        for number, request in enumerate(result["requests"]):
            yield Answer(
                trial.id,
                workload,
                trial.round,
                number,
                request["prompt_digest"],
                request["prompt_tokens"],
                tuple(request["token_ids"]),
            )


def recorded_scores(trials: Sequence[Trial]) -> dict[str, list[AnswerScore]]:
    """Returns, by the id of a timing trial, the scores of its answers."""
    results = (trial.result for trial in SCORING.ok_in(trials))
    return {id_: scores for result in results for id_, scores in result["scores"].items()}


def recorded_distances(trials: Sequence[Trial]) -> dict[str, list[AnswerDistance]]:
    """Returns, by the id of a timing trial, the distances of its answers."""
    by_trial = (trial.result.get("distances", {}) for trial in SCORING.ok_in(trials))
    return {id_: distances for result in by_trial for id_, distances in result.items()}


def _pending_answers(
    experiment: TimedExperiment, trials: Sequence[Trial], arms: Sequence[str]
) -> tuple[list[Answer], list[Answer]]:
    """Returns the arms' answers that are yet to be scored, and those that are yet to be judged."""
    scores = recorded_scores(trials)
    distances = recorded_distances(trials)
    unscored: list[Answer] = []
    unjudged: list[Answer] = []
    for trial in TIMING.ok_in(trials):
        if trial.arm not in arms or trial.id in distances:
            continue
        if trial.id not in scores:
            unscored += _answers(experiment, trial)
        # Scores of format 1 lack stock's choices.
        elif not experiment.min_agreement and "stock_choices" in scores[trial.id][0]:
            unjudged += map(Answer.with_score, _answers(experiment, trial), scores[trial.id])
    return unscored, unjudged


def _failed_references(trials: Sequence[Trial]) -> set[str]:
    return {trial.arm for trial in SCORING.all_in(trials) if not trial.ok}


def _judge(experiment: TimedExperiment) -> tuple[str, ServerSpec]:
    """Returns the name and server of the uncompressed model. A stock reference may be the same."""
    judge = uncompressed_server(experiment)
    same = (name for name, (spec, _) in stock_references(experiment).items() if spec == judge)
    return next(same, UNCOMPRESSED), judge


def jobs(experiment: TimedExperiment, trials: Sequence[Trial]) -> list[Job]:
    """Returns the jobs that can run now, in any order. The judge waits for the other references."""
    failed = _failed_references(trials)
    judge_name, judge = _judge(experiment)
    ready: list[Job] = []
    for_the_judge: list[Answer] = []
    scored_elsewhere: list[Answer] = []
    for name, (server, arms) in stock_references(experiment).items():
        unscored, unjudged = _pending_answers(experiment, trials, arms)
        # If the uncompressed model cannot boot, each reference judges with its own cache.
        judges = judge_name in failed and not experiment.min_agreement
        if not judges:
            scored_elsewhere += unjudged
            unjudged = []
        if name == judge_name:
            for_the_judge = unscored
        elif (unscored or unjudged) and name not in failed:
            ready.append(Job(SCORING.name, name, None, server, Scoring(unscored, judges, unjudged)))
    if ready or judge_name in failed or not (for_the_judge or scored_elsewhere):
        return ready
    if judge_name == UNCOMPRESSED:
        needed = max(answer.prompt_tokens + len(answer.token_ids) for answer in scored_elsewhere)
        judge = with_max_model_len(judge, needed)
    task = Scoring(for_the_judge, not experiment.min_agreement, scored_elsewhere)
    return [Job(SCORING.name, judge_name, None, judge, task)]


def boots_left(experiment: TimedExperiment, trials: Sequence[Trial], is_timing: bool) -> int:
    """Counts the references with work left. While arms are being timed, that is all of them."""
    judge_name = _judge(experiment)[0]
    names = (
        set(stock_references(experiment))
        if is_timing
        else {job.arm for job in jobs(experiment, trials)}
    )
    if names and not experiment.min_agreement and judge_name not in _failed_references(trials):
        names.add(judge_name)
    return len(names)


def judged_by_own_cache(experiment: TimedExperiment, trials: Sequence[Trial]) -> bool:
    """Whether some distances are from stock with the arm's cache, for want of a better judge."""
    judges = {trial.arm for trial in SCORING.ok_in(trials) if trial.result.get("distances")}
    return bool(judges - {_judge(experiment)[0], UNCOMPRESSED})
