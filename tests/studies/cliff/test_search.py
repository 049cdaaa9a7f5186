"""The search, on fake servers. A real server's edge is in test_live_cliff.py."""

from dataclasses import replace

import pytest

from genesis_lab.studies.cliff import forecast, memory_settings
from genesis_lab.studies.cliff.report import findings
from genesis_lab.studies.cliff.search import SEARCH
from genesis_lab.workloads.ceilings import HUNG, REJECTED
from scripts.recorded import ROOT
from tests.studies.cliff.fake_servers import (
    FULL_CONTEXT,
    OUTPUT_TOKENS,
    STEP,
    FakeServer,
    FakeServers,
    boots_of_plain_bisection,
    random_servers,
    run_search,
)

SETTINGS = [0.85, 0.9, 0.95, 1.0]
SEEDS = 100
pytestmark = pytest.mark.usefixtures("no_forecast")


def search_results(make_server, **keys):
    run = run_search(FakeServers(make_server), **keys)
    return memory_settings.setting_results(run.experiment, run.trials)


@pytest.mark.parametrize("kind", ["not monotone", "flaky", "hanging"])
def test_the_right_edges_in_fewer_boots_than_plain_bisection(kind):
    search_boots = bisection_boots = flaky_edges = 0
    for seed in range(SEEDS):
        servers = random_servers(seed, kind)
        run = run_search(servers, utilisation=SETTINGS)
        for result in memory_settings.setting_results(run.experiment, run.trials):
            server = servers[result.setting]
            edge = result.run_time_edges["prompt"]
            longest_boot = min(server.longest_boot, FULL_CONTEXT)
            assert longest_boot - STEP < result.max_model_len <= server.longest_boot
            fits = result.max_model_len - OUTPUT_TOKENS
            safe = min(server.longest_prompt, server.flaky_above, fits)
            assert safe - STEP < (edge.longest_served or 0) <= safe
            assert edge.is_confirmed and result.boot_edge.is_confirmed
            assert not edge.max_flaky_length or kind == "flaky"
            flaky_edges += bool(edge.max_flaky_length)
        bisection = sum(boots_of_plain_bisection(servers.make_server(s)) for s in SETTINGS)
        assert len(run.trials) < bisection
        search_boots += len(run.trials)
        bisection_boots += bisection
    assert (flaky_edges > 200) == (kind == "flaky")

    count = SEEDS * len(SETTINGS)
    manual = (ROOT / "docs" / "cliff.md").read_text()
    row = f"| {kind.capitalize()} | {search_boots / count:.1f} | {bisection_boots / count:.1f} |"
    assert row in manual, row
    assert f"over {count} " in manual


def test_a_crash_that_logs_its_position_takes_one_boot_and_one_to_confirm():
    (result,) = search_results(lambda _: FakeServer(FULL_CONTEXT, 100_000), ceilings="prompt")
    probed_lengths = [[probe.tokens for probe in boot[1:]] for boot in result.boots]
    assert probed_lengths == [[FULL_CONTEXT - OUTPUT_TOKENS], [24 * STEP, 25 * STEP]]
    assert result.run_time_edges["prompt"].failure.site == "attention"


def test_a_prompt_that_crashes_in_its_last_step_is_not_flaky():
    class DraftingServer(FakeServer):
        def probe(self, ceiling, tokens, timeout_multiplier=1):
            self.longest_prompt = 100_000 - STEP if tokens < 100_000 else 100_000
            return super().probe(ceiling, tokens)

    (result,) = search_results(lambda _: DraftingServer(FULL_CONTEXT), ceilings="prompt")
    edge = result.run_time_edges["prompt"]
    assert edge.longest_served == 23 * STEP
    assert edge.max_flaky_length is None and edge.is_confirmed
    assert len(result.boots) == 3


def test_a_refusals_estimate_is_the_next_boot():
    (result,) = search_results(lambda _: FakeServer(90_000), confirm=False)
    assert [boot[0].tokens for boot in result.boots] == [FULL_CONTEXT, 90_000, 90_000 + STEP]


@pytest.mark.parametrize("longest_boot", [OUTPUT_TOKENS + 1, 512, STEP])
def test_a_cache_that_holds_less_than_one_step_is_still_served(longest_boot):
    (result,) = search_results(lambda _: FakeServer(longest_boot))
    assert result.max_model_len == longest_boot
    assert result.longest_prompt == longest_boot - OUTPUT_TOKENS
    assert result.limited_by == memory_settings.MAX_MODEL_LEN and result.boot_edge.is_confirmed


def test_a_silent_failure_is_sought_from_the_neighbours_answer():
    first, second = search_results(
        lambda _: FakeServer(FULL_CONTEXT, 150_000, fails_as=HUNG),
        utilisation=[0.9, 0.95],
        ceilings="prompt",
        confirm=False,
    )
    assert second.boots[0][1].tokens == first.longest_prompt
    assert len(second.boots) == 1 < len(first.boots)


def test_a_server_that_only_rejects_is_never_booted_again():
    (result,) = search_results(
        lambda _: FakeServer(FULL_CONTEXT, 70_000, fails_as=REJECTED), confirm=False
    )
    assert len(result.boots) == 1 and 70_000 - STEP < result.longest_prompt <= 70_000


def test_a_timeout_is_undecided_and_no_cliff():
    (result,) = search_results(lambda _: FakeServer(FULL_CONTEXT, times_out_from=120_000))
    edge = result.run_time_edges["prompt"]
    assert edge.failure is None and result.limited_by is None
    assert edge.longest_served < 120_000 <= edge.undecided_from <= edge.longest_served + STEP
    assert edge.timeout_multiplier(edge.undecided_from) == 4


def test_a_setting_at_which_nothing_boots_takes_two_boots_to_find_out():
    (result,) = search_results(lambda _: FakeServer(0), confirm=False)
    assert result.limited_by == memory_settings.NO_BOOT and len(result.boots) == 2


def test_each_ceiling_is_its_own_answer():
    class UnevenServer(FakeServer):
        def probe(self, ceiling, tokens, timeout_multiplier=1):
            longest = {"prompt": 200_000, "chat": 150_000, "concurrent": 60_000}
            self.longest_prompt = longest[ceiling]
            return super().probe(ceiling, tokens)

    ceilings = "boot,prompt,chat,concurrent"
    (result,) = search_results(lambda _: UnevenServer(230_000), ceilings=ceilings)
    assert result.max_model_len == 230_000
    assert [edge.longest_served // STEP for edge in result.run_time_edges.values()] == [48, 36, 14]


def trade_off(utilisation):
    """More cache boots at a longer length, and leaves less for a step. The lines cross at 0.94."""
    offset = round((utilisation - 0.94) * 1e6)
    return FakeServer(longest_boot=150_000 + offset, longest_prompt=150_000 - 2 * offset)


def test_refining_closes_in_on_the_setting_where_crashes_begin():
    results = search_results(trade_off, utilisation=[0.85, 1.0], refine=8)
    assert memory_settings.best(results).setting == pytest.approx(0.94, abs=0.005)
    assert len(results) < 10


def test_a_target_is_found_between_a_refusal_and_a_crash():
    results = search_results(
        trade_off, utilisation=[0.8, 1.0], target=140_000, refine=6, ceilings="prompt"
    )
    assert results[0].limited_by == memory_settings.NO_BOOT
    assert results[-1].limited_by == memory_settings.RUN_TIME_FAILURE
    engine = memory_settings.best(results).safe_server.engine
    assert 0.93 <= engine["gpu_memory_utilization"] <= 0.945
    assert engine["max_model_len"] == 140_000 + OUTPUT_TOKENS


def test_a_target_that_the_engines_own_sizing_misses_gets_the_least_cache(monkeypatch):
    monkeypatch.setattr(forecast, "least_cache_gib", lambda *_: 2.5)
    results = search_results(
        lambda cache_gib: FakeServer(FULL_CONTEXT if cache_gib else 9000), target=140_000, refine=2
    )
    assert [(result.setting, result.longest_prompt) for result in results] == [
        (None, 0),
        (2.5, 140_000),
    ]


def test_real_use_is_tried_at_the_best_setting_short_of_its_cliff():
    run = run_search(
        FakeServers(lambda _: FakeServer(FULL_CONTEXT, 100_000)), cache_gib=3, probes="all"
    )
    (job,) = SEARCH.next_jobs(run.experiment, run.trials)
    assert job.server.engine["max_model_len"] == 24 * STEP + OUTPUT_TOKENS


def test_a_trial_that_fails_after_its_boot_ends_its_arm_until_the_run_resumes():
    run = run_search(FakeServers(lambda _: FakeServer(FULL_CONTEXT)), cache_gib=[2, 3])
    run.trials = [replace(run.trials[0], outcome="run_failed", cause="it went away", result={})]
    assert SEARCH.next_jobs(run.experiment, run.trials) == []
    assert findings.sentences(run) == [
        "stock failed after its boot, and not for lack of memory: it went away"
    ]
    assert SEARCH.next_jobs(run.experiment, SEARCH.valid_trials(run))
