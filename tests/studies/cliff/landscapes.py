"""Made-up servers whose edges are known, and the cliff study run against them."""

import random
from dataclasses import dataclass, field

from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import deaths
from genesis_lab.studies.cliff import memory_settings
from genesis_lab.studies.cliff import search as cliff
from genesis_lab.studies.cliff.experiment import CliffExperiment
from genesis_lab.workloads.ceilings import BOOT, HUNG, SERVED, TIMED_OUT, Probe
from tests.made_up import RIG

STEP, LIMIT, OUTPUT = 4096, 262_144, 16


@dataclass
class Terrain:
    """One setting. Lengths above `flicker` fail on every other boot, and above `cliff` always."""

    admits: int
    cliff: int = LIMIT
    flicker: int = LIMIT
    fails_as: str = deaths.OOM_AT_RUNTIME
    slow_from: int = LIMIT + 1
    # What one more token of `max_model_len` costs the cache, in tokens.
    reservation: float = 0.0
    boots: int = 0
    probed_boots: set = field(default_factory=set)

    def boot(self, length):
        self.boots += 1
        estimate = max(int(self.admits - self.reservation * (length - self.admits)), 0) or None
        outcome = SERVED if length <= self.admits else deaths.REFUSED
        return Probe(BOOT, length, outcome, estimate=estimate)

    def probe(self, ceiling, tokens, timeout_multiplier=1):
        self.probed_boots.add(self.boots)
        edge = min(self.cliff, LIMIT if len(self.probed_boots) % 2 else self.flicker)
        if tokens >= self.slow_from <= edge:
            return Probe(ceiling, tokens, TIMED_OUT)
        if tokens <= edge:
            return Probe(ceiling, tokens, SERVED)
        if self.fails_as != deaths.OOM_AT_RUNTIME:
            return Probe(ceiling, tokens, self.fails_as)
        reached = edge // STEP * STEP
        step_end = min(reached + STEP, tokens)
        return Probe(ceiling, tokens, self.fails_as, "attention", reached, step_end)


@dataclass
class Landscape:
    terrain_at: object
    terrains: dict = field(default_factory=dict)

    def __getitem__(self, setting):
        return self.terrains.setdefault(setting, self.terrain_at(setting))


def random_landscape(seed, kind):
    """Neighbouring settings are alike more often than not, and in no order."""
    dice = random.Random(f"{kind}/{seed}")
    centre = dice.randrange(40_000, 200_000)

    def terrain(setting):
        own = random.Random(f"{kind}/{seed}/{setting}")
        edge = own.choice(
            [centre + own.randrange(-12_000, 12_000)] * 2 + [own.randrange(9000, LIMIT)]
        )
        return Terrain(
            admits=own.randrange(LIMIT // 3, 2 * LIMIT),
            cliff=edge,
            flicker=edge - 2 * STEP if kind == "flickering" else LIMIT,
            fails_as=HUNG if kind == "hanging" else deaths.OOM_AT_RUNTIME,
            reservation=own.choice([0, 0.3]),
        )

    return Landscape(terrain)


def study(landscape, **keys):
    """The caller switches the forecast off: it knows nothing of a made-up server."""
    usual = {"model": "synthetic:qwen3.6-27b", "dummy_weights": True, "resolution": STEP}
    experiment = CliffExperiment.from_keys({}, **usual | {"refine": 0, "max_boots": 40} | keys)
    run = ServerRun(None, experiment, RIG, None, "2000-01-02")
    while (jobs := cliff.next_jobs(experiment, run.trials)) and jobs[
        0
    ].kind == memory_settings.KIND:
        visit = jobs[0].task
        terrain = landscape[visit.ledge.setting]
        probes = visit.explore(terrain.boot(visit.max_model_len), terrain.probe)
        outcome = "ok" if probes[0].outcome == SERVED else "boot_failed"
        facts = (
            memory_settings.KIND,
            jobs[0].arm,
            None,
            "2000-01-02T03:04:05",
            None,
            [],
            {},
            outcome,
        )
        run.trials.append(Trial(f"{len(run.trials):03}", *facts, result=visit.result(probes)))
        assert len(run.trials) < 400
    return run


def plain_bisection(terrain):
    """Its boots for the same two edges, each confirmed. It too keeps a server that lives."""

    def edge(is_served, limit):
        if is_served(limit):
            return limit, None
        low, high = 0, limit
        while high - low > STEP:
            middle = (low + high) // 2
            low, high = (middle, high) if is_served(middle) else (low, middle)
        return low, high

    length, refused = edge(lambda n: terrain.boot(n).outcome == SERVED, LIMIT)
    is_alive = False

    def is_served(tokens):
        nonlocal is_alive
        if not is_alive:
            terrain.boot(length)
        is_alive = terrain.probe("prompt", tokens).outcome == SERVED
        return is_alive

    edge(is_served, length - OUTPUT)
    return terrain.boots + 1 + bool(refused)
