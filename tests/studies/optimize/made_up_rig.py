"""Boots that are made up, for faults and speeds that no server here produces on demand."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from genesis_lab import notebook
from genesis_lab.runs.servers import boots
from genesis_lab.runs.servers.real_use import answered_probe
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import options, synthetic
from genesis_lab.studies.optimize import preview
from genesis_lab.studies.optimize.boot_task import BOOT
from genesis_lab.studies.optimize.report.results import Results
from genesis_lab.workloads.real_use import ProbeAnswer
from tests import made_up

MTP = {"method": "mtp", "num_speculative_tokens": 3}
# Its weights are called real, so that every check is made.
TINY = {
    "study": "optimize",
    "model": synthetic.TINY_HYBRID_MTP,
    "device": "cuda",
    "engine": {"max_model_len": 8192, "max_num_seqs": 1, "speculative_config": MTP},
    "boots": 25,
}
RIGHT_CALL = answered_probe("agent", ProbeAnswer(500, is_empty=False, is_right=True))
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory."
RIG = made_up.RIG | {"device": "cuda", "gpus": ["a GPU"]}


def never(_):
    return False


def has_preset(spec):
    return bool(spec.patches)


def own_length(spec):
    return options.read_integer(spec.engine, "max_model_len") or 4096


def usual_speed(spec):
    """Patches and four drafts pay, and `fast` a little more."""
    preset = {(): 1, ("recommended",): 1.4, ("fast",): 1.55}[spec.patches]
    drafts = spec.speculation.get("num_speculative_tokens", 0)
    return 100 * preset * {0: 0.6, 2: 0.8, 3: 0.9, 4: 1, 5: 0.95}[drafts]


@dataclass
class MadeUpRig:
    """Each field is a function of a server's spec."""

    speed: Callable = usual_speed
    boot_error: Callable = never
    is_garbled: Callable = never
    is_subtly_wrong: Callable = never
    dies_on_full_context: Callable = never
    tool_probe: Callable = lambda _: RIGHT_CALL
    leaks: Callable = never
    log: Callable = lambda _: ""
    jobs: list = field(default_factory=list)
    _specs: dict = field(default_factory=dict)

    def install(self, monkeypatch):
        monkeypatch.setattr(boots, "checked_rig", lambda _: RIG)
        # It sizes the whole space each time that a run starts or resumes.
        monkeypatch.setattr(preview, "MAX_SIZED_CONFIGS", 2)
        monkeypatch.setattr(boots, "run_together", self._run)
        return self

    def _proof(self, job):
        spec, run = job.server, job.task.run
        context = run.journal.needs.context
        full = {"tokens": context, "outcome": "served", "first_token_seconds": 9.0, "cause": None}
        if own_length(spec) < context:
            full |= {"outcome": "rejected", "cause": "its max_model_len is too low"}
        elif self.dies_on_full_context(spec):
            full |= {"outcome": "oom_at_runtime", "cause": OUT_OF_MEMORY}
        used = {"probes": [self.tool_probe(spec)], "asked": spec.engine}
        if job.arm != "yours":
            growth = 500 * self.leaks(spec)
            cycles = [
                {"seconds": 40.0 * n, "memory_mib": 900.0 + growth * n, "tokens_per_second": 9.0}
                for n in range(3)
            ]
            used["soak"] = {"cycles": cycles, "cause": None}
        return {"full_context": full, "real_use": used}

    def _timed(self, job, number):
        # No two boots are quite alike.
        speed = self.speed(job.server) * (1 + 0.004 * (number % 3))
        timing = replace(job, task=job.task.run.journal)
        result = made_up.finish(timing, number, speed).result
        for workload in result["workloads"]:
            workload["seconds"] = made_up.TOKENS / speed
        result |= {"seconds": 30.0, "cache_tokens": own_length(job.server) + 1000}
        if job.task.run.experiment.has_real_output:
            result["agreement"] = 0.3 if self.is_garbled(job.server) else 1.0
            result["passage"] = {"name": "text", "digest": "d", "blocks": [(9, 20.0), (9, 19.0)]}
        return result | (self._proof(job) if job.task.step.is_proof else {})

    def _run(self, jobs, run):
        (job,) = jobs
        self.jobs.append(job)
        log, number = run.new_log(job.label), len(run.trials) + 1
        log.write_text(self.log(job.server))
        self._specs[log.stem] = job.server
        cause = self.boot_error(job.server) or None

        def agreed(answer):
            return 20 if self.is_subtly_wrong(self._specs[answer.trial]) else 99

        result = {}
        if job.kind == BOOT.name and not cause:
            result = self._timed(job, number)
        elif not cause:
            result = made_up.finish(job, number, agreed=agreed).result
        outcome, seconds = ("boot_failed", None) if cause else ("ok", 60.0)
        where = ("2000-01-02T03:04:05+00:00", None, RIG["gpus"], {})
        run.add(
            Trial(log.stem, job.kind, job.arm, job.round, *where, outcome, cause, seconds, result)
        )


def optimize(folder, keys=TINY, budget_minutes=None, **more):
    return Results(notebook.measure(keys | more, folder, budget_minutes))


def winning_server(results):
    return results.run.server_of(results.winner)
