"""Runs with made-up trials, for code that only reads them."""

from genesis_lab.runs import loader
from genesis_lab.runs.folder import Run, Trial
from genesis_lab.studies import ablation as study
from genesis_lab.studies import choice

TURBOQUANT = {
    "kv_cache_dtype": "turboquant_k8v4",
    "speculative_config": {"method": "ngram", "num_speculative_tokens": 3},
}
RIG = {"gpus": [], "cpu": "a processor", "libraries": {"vllm": "0.35.0", "torch": "2"}}
TOKENS = 100


def finish(job, number, speed=10.0, agreed=None, engaged=5, cause=None):
    """The trial that `job` would leave. `agreed` maps an answer to its count of agreed tokens."""
    result = {}
    if job.kind == study.TIMING:
        request = {
            "prompt_digest": "digest",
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
        result = {"workloads": workloads, "peak_memory_bytes": 2**30}
        result["receipts"] = [{"engaged": counts}]
    else:
        result = {"scores": {}}
        for answer in job.task.answers:
            score = {"workload": answer.workload.name, "tokens": TOKENS, "regret_nats": 0.0}
            count = agreed(answer) if agreed else TOKENS
            result["scores"].setdefault(answer.trial, []).append(score | {"agreed": count})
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
    run = Run(folder, loader.validated(keys), RIG, None, "2000-01-02")

    def agreed(answer):
        arm = answer.trial.partition("-")[2]
        return 20 if arm in wrong or (arm, answer.workload.name) in wrong else 99

    while jobs := choice.of(run.experiment).next_jobs(run.experiment, run.trials):
        for job in jobs:
            cause = "ValueError: no room" if job.arm.startswith(tuple(dead)) else None
            speed, engaged = (speeds or {}).get(job.arm, 10.0), 0 if job.arm in idle else 5
            run.trials.append(finish(job, len(run.trials) + 1, speed, agreed, engaged, cause))
    return run
