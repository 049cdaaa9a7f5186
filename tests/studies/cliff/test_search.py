"""The search, on made-up landscapes. A real server's edge is in test_live_cliff.py."""

import pytest

from genesis_lab.studies.cliff import forecast, memory_settings, search
from genesis_lab.workloads.ceilings import HUNG, REJECTED
from tests.studies.cliff import landscapes
from tests.studies.cliff.landscapes import LIMIT, OUTPUT, STEP, Landscape, Terrain

SETTINGS = [0.85, 0.9, 0.95, 1.0]
pytestmark = pytest.mark.usefixtures("no_forecast")


def found(terrain_at, **keys):
    run = landscapes.study(Landscape(terrain_at), **keys)
    return memory_settings.setting_results(run.experiment, run.trials)


@pytest.mark.parametrize("kind", ["not monotone", "flickering", "hanging"])
def test_the_right_edges_in_fewer_boots_than_plain_bisection(kind):
    ours, plain, flickers = [], [], 0
    for seed in range(100):
        landscape = landscapes.random_landscape(seed, kind)
        run = landscapes.study(landscape, utilisation=SETTINGS)
        for one in memory_settings.setting_results(run.experiment, run.trials):
            truth, edge = landscape[one.setting], one.edges["prompt"]
            assert min(truth.admits, LIMIT) - STEP < one.max_model_len <= truth.admits
            safe = min(truth.cliff, truth.flicker, one.max_model_len - OUTPUT)
            assert safe - STEP < (edge.low or 0) <= safe
            assert edge.is_confirmed and one.admission.is_confirmed
            assert not edge.max_flaky_length or kind == "flickering"
            flickers += bool(edge.max_flaky_length)
        ours.append(len(run.trials))
        plain.append(sum(map(landscapes.plain_bisection, map(landscape.terrain_at, SETTINGS))))
    assert all(own < theirs for own, theirs in zip(ours, plain, strict=True))
    assert (flickers > 200) == (kind == "flickering")


def test_a_death_that_says_where_it_struck_takes_one_boot_and_one_to_confirm():
    (one,) = found(lambda _: Terrain(LIMIT, cliff=100_000), ceilings="prompt")
    asked = [[probe.tokens for probe in boot[1:]] for boot in one.boots]
    assert asked == [[LIMIT - OUTPUT], [24 * STEP, 25 * STEP]]
    assert one.edges["prompt"].failure.site == "attention"


def test_a_prompt_that_dies_in_its_last_step_is_no_flicker():
    class Drafting(Terrain):
        def probe(self, ceiling, tokens, timeout_multiplier=1):
            self.cliff = 100_000 - STEP * (tokens < 100_000)
            return super().probe(ceiling, tokens)

    (one,) = found(lambda _: Drafting(LIMIT), ceilings="prompt")
    edge = one.edges["prompt"]
    assert (edge.low, edge.max_flaky_length, edge.is_confirmed) == (23 * STEP, None, True)
    assert len(one.boots) == 3


def test_a_refusals_estimate_is_the_next_boot():
    (one,) = found(lambda _: Terrain(90_000), confirm=False)
    assert [boot[0].tokens for boot in one.boots] == [LIMIT, 90_000, 90_000 + STEP]


@pytest.mark.parametrize("admits", [OUTPUT + 1, 512, STEP])
def test_a_cache_that_holds_less_than_one_step_is_still_served(admits):
    (one,) = found(lambda _: Terrain(admits))
    assert (one.max_model_len, one.longest) == (admits, admits - OUTPUT)
    assert one.ends_in == memory_settings.ADMISSION and one.admission.is_confirmed


def test_a_silent_failure_is_sought_from_the_neighbours_answer():
    first, second = found(
        lambda _: Terrain(LIMIT, cliff=150_000, fails_as=HUNG),
        utilisation=[0.9, 0.95],
        ceilings="prompt",
        confirm=False,
    )
    assert second.boots[0][1].tokens == first.longest
    assert len(second.boots) == 1 < len(first.boots)


def test_a_server_that_only_rejects_is_never_booted_again():
    (one,) = found(lambda _: Terrain(LIMIT, 70_000, fails_as=REJECTED), confirm=False)
    assert len(one.boots) == 1 and 70_000 - STEP < one.longest <= 70_000


def test_a_timeout_is_undecided_and_no_cliff():
    (one,) = found(lambda _: Terrain(LIMIT, slow_from=120_000))
    edge = one.edges["prompt"]
    assert edge.failure is None and one.ends_in is None
    assert edge.low < 120_000 <= edge.undecided_from <= edge.low + STEP
    assert edge.timeout_multiplier(edge.undecided_from) == 4


def test_a_setting_at_which_nothing_boots_takes_two_boots_to_find_out():
    (one,) = found(lambda _: Terrain(0), confirm=False)
    assert (one.ends_in, len(one.boots)) == (memory_settings.NO_BOOT, 2)


def test_each_ceiling_is_its_own_answer():
    class Uneven(Terrain):
        def probe(self, ceiling, tokens, timeout_multiplier=1):
            self.cliff = {"prompt": 200_000, "chat": 150_000, "concurrent": 60_000}[ceiling]
            return super().probe(ceiling, tokens)

    (one,) = found(lambda _: Uneven(230_000), ceilings="boot,prompt,chat,concurrent")
    assert one.max_model_len == 230_000
    assert [edge.low // STEP for edge in one.edges.values()] == [48, 36, 14]


def trade_off(utilisation):
    """More cache admits more, and leaves less for a step. The two lines cross at 0.94."""
    away = round((utilisation - 0.94) * 1e6)
    return Terrain(150_000 + away, cliff=150_000 - 2 * away)


def test_refining_closes_in_on_the_setting_where_admission_gives_way_to_death():
    tried = found(trade_off, utilisation=[0.85, 1.0], refine=8)
    assert memory_settings.best(tried).setting == pytest.approx(0.94, abs=0.005)
    assert len(tried) < 10


def test_a_target_is_found_between_a_refusal_and_a_death():
    tried = found(trade_off, utilisation=[0.8, 1.0], target=140_000, refine=6, ceilings="prompt")
    assert [one.ends_in for one in (tried[0], tried[-1])] == [
        memory_settings.NO_BOOT,
        memory_settings.DEATH,
    ]
    best = search.best_server(memory_settings.best(tried)).engine
    assert 0.93 <= best["gpu_memory_utilization"] <= 0.945
    assert best["max_model_len"] == 140_000 + OUTPUT


def test_a_target_that_the_engines_own_sizing_misses_gets_the_least_cache(monkeypatch):
    monkeypatch.setattr(forecast, "least_cache_gib", lambda *_: 2.5)
    tried = found(lambda size: Terrain(LIMIT if size else 9000), target=140_000, refine=2)
    assert [(one.setting, one.longest) for one in tried] == [(None, 0), (2.5, 140_000)]


def test_real_use_is_tried_at_the_best_setting_short_of_its_cliff():
    landscape = Landscape(lambda _: Terrain(LIMIT, cliff=100_000))
    run = landscapes.study(landscape, cache_gib=3, probes="all")
    (job,) = search.next_jobs(run.experiment, run.trials)
    assert job.server.engine["max_model_len"] == 24 * STEP + OUTPUT
