"""Fake servers whose edges are known, and the cliff's search run against them."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

from genesis_lab.runs.servers.run import ServerRun
from genesis_lab.runs.servers.trial import Trial
from genesis_lab.server import crashes
from genesis_lab.server.log_stats import BootMemoryStats
from genesis_lab.studies.cliff.experiment import CliffExperiment, Setting
from genesis_lab.studies.cliff.search import SEARCH
from genesis_lab.studies.cliff.trials import CLIFF
from genesis_lab.workloads.ceilings import BOOT, HUNG, PROMPT, SERVED, TIMED_OUT, Probe
from tests.made_up import RIG

STEP = 4096
FULL_CONTEXT = 262_144
OUTPUT_TOKENS = 16


@dataclass
class FakeServer:
    """A fake server at one memory setting."""

    longest_boot: int
    # Longer prompts always fail.
    longest_prompt: int = FULL_CONTEXT
    # Longer prompts fail on every other boot.
    flaky_above: int = FULL_CONTEXT
    fails_as: str = crashes.OOM_AT_RUNTIME
    times_out_from: int = FULL_CONTEXT + 1
    # What one more token of `max_model_len` costs the cache, in tokens.
    cache_cost_per_token: float = 0.0
    boot_count: int = 0
    probed_boots: set[int] = field(default_factory=set)

    def boot(self, max_model_len):
        self.boot_count += 1
        lost_tokens = self.cache_cost_per_token * (max_model_len - self.longest_boot)
        estimate = max(int(self.longest_boot - lost_tokens), 0) or None
        outcome = SERVED if max_model_len <= self.longest_boot else crashes.REFUSED
        return Probe(BOOT, max_model_len, outcome, estimate=estimate)

    def probe(self, ceiling, tokens, timeout_multiplier=1):
        self.probed_boots.add(self.boot_count)
        longest = self.longest_prompt
        if len(self.probed_boots) % 2 == 0:
            longest = min(longest, self.flaky_above)
        if self.times_out_from <= min(tokens, longest):
            return Probe(ceiling, tokens, TIMED_OUT)
        if tokens <= longest:
            return Probe(ceiling, tokens, SERVED)
        if self.fails_as != crashes.OOM_AT_RUNTIME:
            return Probe(ceiling, tokens, self.fails_as)
        reached = longest // STEP * STEP
        step_end = min(reached + STEP, tokens)
        return Probe(
            ceiling, tokens, self.fails_as, site="attention", reached=reached, failed_by=step_end
        )


@dataclass
class FakeServers:
    """One fake server per memory setting, each made when it is first needed."""

    make_server: Callable[[Setting], FakeServer]
    servers: dict[Setting, FakeServer] = field(default_factory=dict)

    def __getitem__(self, setting):
        return self.servers.setdefault(setting, self.make_server(setting))


def random_servers(seed, kind):
    """Returns servers whose settings are alike more often than not, and in no order."""
    centre = random.Random(f"{kind}/{seed}").randrange(40_000, 200_000)

    def make_server(setting):
        rng = random.Random(f"{kind}/{seed}/{setting}")
        near_centre = centre + rng.randrange(-12_000, 12_000)
        anywhere = rng.randrange(9000, FULL_CONTEXT)
        longest_prompt = rng.choice([near_centre, near_centre, anywhere])
        return FakeServer(
            longest_boot=rng.randrange(FULL_CONTEXT // 3, 2 * FULL_CONTEXT),
            longest_prompt=longest_prompt,
            flaky_above=longest_prompt - 2 * STEP if kind == "flaky" else FULL_CONTEXT,
            fails_as=HUNG if kind == "hanging" else crashes.OOM_AT_RUNTIME,
            cache_cost_per_token=rng.choice([0, 0.3]),
        )

    return FakeServers(make_server)


def run_search(servers, **keys):
    """Searches until only real use is left, and returns the run.

    The caller switches the forecast off, since it knows nothing of a fake server.
    """
    defaults = {
        "model": "synthetic:qwen3.6-27b",
        "dummy_weights": True,
        "resolution": STEP,
        "refine": 0,
        "max_boots": 40,
    }
    experiment = CliffExperiment.from_keys(defaults | keys)
    run = ServerRun(None, experiment, RIG, commit=None, created="2000-01-02")
    while (jobs := SEARCH.next_jobs(experiment, run.trials)) and jobs[0].kind == CLIFF.name:
        boot = jobs[0].task
        server = servers[boot.setting_result.setting]
        probes = boot.run_probes(server.boot(boot.max_model_len), server.probe)
        trial = Trial(
            id=f"{len(run.trials):03}",
            kind=CLIFF.name,
            arm=jobs[0].arm,
            round=None,
            started="2000-01-02T03:04:05",
            commit=None,
            gpus=[],
            engine={},
            outcome="ok" if probes[0].outcome == SERVED else "boot_failed",
            result=boot.trial_result(probes, BootMemoryStats()),
        )
        run.trials.append(trial)
        assert len(run.trials) < 400
    return run


def _bisect(is_served, limit):
    """Returns the longest length that is served, and the shortest that is not, if there is one."""
    if is_served(limit):
        return limit, None
    low, high = 0, limit
    while high - low > STEP:
        middle = (low + high) // 2
        if is_served(middle):
            low = middle
        else:
            high = middle
    return low, high


def boots_of_plain_bisection(server):
    """Returns its boots for the same two edges, each confirmed. It too keeps a live server."""
    max_model_len, refused = _bisect(lambda n: server.boot(n).outcome == SERVED, FULL_CONTEXT)
    is_alive = False

    def is_served(tokens):
        nonlocal is_alive
        if not is_alive:
            server.boot(max_model_len)
        is_alive = server.probe(PROMPT, tokens).outcome == SERVED
        return is_alive

    _bisect(is_served, max_model_len - OUTPUT_TOKENS)
    confirming_boots = 2 if refused else 1
    return server.boot_count + confirming_boots
