"""Runs with made-up trials, for code that only reads them."""

from dataclasses import replace
from pathlib import Path

from genesis_lab.report.sections import Origin
from genesis_lab.runs.checks.trials import PERPLEXITY, TIMING
from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import precision
from genesis_lab.studies import registry
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.search import SEARCH
from genesis_lab.studies.frames import frames_of

TURBOQUANT = {
    "kv_cache_dtype": "turboquant_k8v4",
    "speculative_config": {"method": "ngram", "num_speculative_tokens": 3},
}
RIG = {"gpus": [], "cpu": "a processor", "libraries": {"vllm": "0.35.0", "torch": "2"}}
TOKENS = 100


def _timing(job, number, speed, engaged):
    request = {
        "prompt_digest": "digest",
        "prompt_tokens": 10,
        "token_ids": [1] * TOKENS,
        "output_tokens": TOKENS,
        "decode_tokens": TOKENS,
        "first_token_seconds": 0.1,
        "wall_seconds": TOKENS / speed + 0.1,
        "decode_seconds": TOKENS / speed * (1 + 0.001 * (number % 3)),
    }
    counts = dict.fromkeys(job.server.plan.settings, engaged)
    each = {"drafts": 10, "accepted": 5, "requests": [request], "engaged": counts}
    workloads = [{"name": workload.name, **each} for workload in job.task.workloads]
    return {"workloads": workloads, "peak_memory_bytes": 2**30, "receipts": [{"engaged": counts}]}


def _scoring(task, agreed):
    """A token that stock does not choose is a near-tie if there are few, or else a gross error."""
    scores, distances = {}, {}
    for answer in task.answers:
        count = agreed(answer) if agreed else TOKENS
        choices = [(position, 2) for position in range(TOKENS - count)]
        score = {"tokens": TOKENS, "agreed": count, "regret_nats": 0.0, "stock_choices": choices}
        scores.setdefault(answer.trial, []).append(score | {"workload": answer.workload.name})
    for answer in [*task.answers, *task.scored_elsewhere] if task.judges else ():
        differing = TOKENS - (agreed(answer) if agreed else TOKENS)
        regrets = [(position, 0.01 if differing < 5 else 3.0, 0) for position in range(differing)]
        found = {"workload": answer.workload.name, "prompt_digest": "digest", "regrets": regrets}
        distances.setdefault(answer.trial, []).append(found)
    return {"scores": scores, "distances": distances}


def _perplexity(job, engaged):
    """2 nats a token, and about 0.1 more through a compressed cache."""
    more = 0.1 * precision.has_compressed_cache(job.server)
    blocks = [(100, 100 * (2 + more * share)) for share in (0.9, 1, 1.1)]
    texts = [{"name": w.name, "digest": "text", "blocks": blocks} for w, _ in job.task.workloads]
    return {"texts": texts, "engaged": dict.fromkeys(job.server.plan.settings, engaged)}


def finish(job, number, speed=10.0, agreed=None, engaged=5, cause=None):
    """The trial that `job` would leave. `agreed` maps an answer to its count of agreed tokens."""
    if job.kind == TIMING.name:
        result = _timing(job, number, speed, engaged)
    elif job.kind == PERPLEXITY.name:
        result = _perplexity(job, engaged)
    else:
        result = _scoring(job.task, agreed)
    return Trial(
        id=f"{number:03}-{job.arm}",
        kind=job.kind,
        arm=job.arm,
        round=job.round,
        started="2000-01-02T03:04:05+00:00",
        commit=None,
        gpus=[],
        engine={},
        outcome="boot_failed" if cause else "ok",
        cause=cause,
        result={} if cause else result,
    )


def made_up_run(keys, folder=None, *, speeds=None, wrong=(), idle=(), dead=()):
    """`wrong` holds arms, or (arm, workload) pairs; `dead` holds the starts of arms' names."""
    run = ServerRun(folder, AblationExperiment.from_keys(keys), RIG, None, "2000-01-02")

    def agreed(answer):
        arm = answer.trial.partition("-")[2]
        return 20 if arm in wrong or (arm, answer.workload.name) in wrong else 99

    while jobs := SEARCH.next_jobs(run.experiment, run.trials):
        for job in jobs:
            cause = "ValueError: no room" if job.arm.startswith(tuple(dead)) else None
            speed, engaged = (speeds or {}).get(job.arm, 10.0), 0 if job.arm in idle else 5
            run.trials.append(finish(job, len(run.trials) + 1, speed, agreed, engaged, cause))
    return run


def sections_of(run):
    """Returns what a notebook would get for a run that has no folder."""
    run = replace(run, folder=run.folder or Path("made-up"))
    study = registry.study_of(run)
    return study.sections(study.search.for_analysis(run), Origin(""), frames_of([run]))
