"""The boots that a step takes. The output check and the perplexity are an ablation's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from genesis_lab.runs.checks import perplexity_jobs, references
from genesis_lab.runs.checks.experiment import Reference, TimedExperiment
from genesis_lab.runs.servers.boots import Job
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.studies.optimize.boot_task import BOOT, BootTask
from genesis_lab.studies.optimize.experiment import YOURS
from genesis_lab.studies.optimize.planning.space import Config
from genesis_lab.studies.optimize.planning.steps import Stage, Step
from genesis_lab.studies.optimize.run import OptimizeRun
from genesis_lab.workloads.prompts import PASSAGE_TOKENS, Workload
from genesis_lab.workloads.scoring import BATCH_STREAMS

# A step reads its own tokens uncompressed, so a passage must take several to show a cache's cost.
LONGEST_SCORING_STEP = 1024


def timed_boots(run: OptimizeRun, name: str) -> list[Trial]:
    return [trial for trial in BOOT.ok_in(run.trials) if trial.arm == name]


def _reference_engine(run: OptimizeRun) -> dict[str, Any]:
    """Returns options with which stock boots, even where the user's own leave it no room."""
    boots = BOOT.ok_in(run.trials)
    results = (workload for boot in boots for workload in boot.result["workloads"])
    requests = (request for result in results for request in result["requests"])
    longest = max(request["prompt_tokens"] + request["output_tokens"] for request in requests)
    engine: dict[str, Any] = {
        "max_model_len": longest,
        "max_num_seqs": BATCH_STREAMS,
        "language_model_only": True,
    }
    if run.rig["device"] == "cuda":
        engine |= dict.fromkeys(("kv_cache_memory_bytes", "gpu_memory_utilization"))
    return engine | run.experiment.reference.engine


def as_ablation(run: OptimizeRun, *configs: Config) -> TimedExperiment:
    """Returns the experiment that has these configs as its arms, and a text to score."""
    experiment, journal = run.experiment, run.journal
    passage_tokens = min(PASSAGE_TOKENS, journal.shared_context - 1)
    keys = {name: getattr(experiment, name) for name in TimedExperiment.model_fields}
    keys |= {
        "patches": [],
        "arms": {run.name_of(c): experiment.arm_with(run.changes_of(c)) for c in configs},
        "workloads": [
            *journal.workloads,
            Workload(kind="perplexity", prompt_tokens=passage_tokens),
        ],
        "reference": Reference.model_construct(
            model=experiment.reference.model, engine=_reference_engine(run)
        ),
    }
    return TimedExperiment.model_construct(**keys)


def perplexity_baseline(run: OptimizeRun) -> str:
    """The user's own config sets the standard, unless it does not serve."""
    return YOURS if timed_boots(run, YOURS) else references.UNCOMPRESSED


def _in_several_steps(job: Job) -> Job:
    if not job.server.features.kv_cache_dtype.startswith("turboquant"):
        return job
    engine = {"max_num_scheduled_tokens": LONGEST_SCORING_STEP} | job.server.engine
    return replace(job, server=replace(job.server, engine=engine))


def _perplexity_jobs(run: OptimizeRun, config: Config, trials: Sequence[Trial]) -> list[Job]:
    experiment = as_ablation(run, run.journal.space.yours, config)
    jobs = perplexity_jobs.jobs(experiment, [*BOOT.ok_in(run.trials), *trials])
    wanted = (perplexity_baseline(run), run.name_of(config))
    return [_in_several_steps(job) for job in jobs if job.arm in wanted]


def remaining(run: OptimizeRun, step: Step, trials: Sequence[Trial]) -> list[Job]:
    """Returns the step's jobs that can run now, given the trials that it has had."""
    name = run.name_of(step.config)
    if step.stage is Stage.OUTPUT:
        return references.jobs(as_ablation(run, step.config), [*timed_boots(run, name), *trials])
    if step.stage is Stage.PERPLEXITY:
        return _perplexity_jobs(run, step.config, trials) if run.experiment.has_real_output else []
    job = Job(BOOT.name, name, step.round, run.server_of(step.config), BootTask(run, step))
    return [] if trials else [job]
