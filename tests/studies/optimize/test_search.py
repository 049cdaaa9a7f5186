"""The whole study, on made-up boots."""

import json
from types import SimpleNamespace

import pytest

from genesis_lab import notebook
from genesis_lab.errors import InputError
from genesis_lab.server import gpus
from genesis_lab.studies import registry
from genesis_lab.studies.optimize.planning.steps import FaultKind, Stop
from genesis_lab.studies.optimize.report import findings
from genesis_lab.studies.optimize.report.results import Results
from tests.studies.optimize.made_up_rig import (
    OUT_OF_MEMORY,
    TINY,
    MadeUpRig,
    has_preset,
    optimize,
    usual_speed,
    winning_server,
)


def drafts(spec):
    return spec.speculation.get("num_speculative_tokens", 0)


def faults(results):
    return {found.fault.kind for found in results.configs.values() if found.fault}


def verdicts(results, config):
    return {check.name: check.result for check in results.checks_of(config)}


def test_the_winner_has_only_the_changes_that_pay_and_every_check(monkeypatch, tmp_path):
    MadeUpRig().install(monkeypatch)
    results = optimize(tmp_path)
    winner = winning_server(results)
    assert winner.patches == ("recommended",) and drafts(winner) == 4
    assert winner.engine.keys() == TINY["engine"].keys()
    names = ["full context", "tool call", "soak", "output", "perplexity"]
    assert verdicts(results, results.winner) == dict.fromkeys(names, "passed")
    gain = results.gains(results.yours)[results.winner]
    assert gain.low < 1.4 / 0.9 < gain.high and gain.is_confirmed
    assert results.gains(results.simple)[results.winner].is_confirmed
    assert len(results.run.trials) <= TINY["boots"]


def test_the_gain_rests_on_fresh_boots_alone(monkeypatch, tmp_path):
    seen = set()

    def lucky_at_first(spec):
        is_first = repr(spec) not in seen
        seen.add(repr(spec))
        return 150 if is_first and has_preset(spec) else 100

    MadeUpRig(speed=lucky_at_first).install(monkeypatch)
    results = optimize(tmp_path, pin={"drafter": "yours", "memory": "yours"}, boots=60)
    assert results.contenders and results.winner is None


def test_if_nothing_is_faster_it_says_so_and_exports_the_users_own(monkeypatch, tmp_path):
    MadeUpRig(speed=lambda _: 100).install(monkeypatch)
    results = optimize(tmp_path)
    assert findings.headline(results).startswith("Nothing was confirmed to beat your config")
    best = registry.find_study("optimize").best_arm(results.run, None)
    assert best.spec == results.run.experiment.yours


def test_where_nothing_beats_recommended_that_is_the_only_change(monkeypatch, tmp_path):
    MadeUpRig(speed=lambda spec: 140 if has_preset(spec) else 100).install(monkeypatch)
    results = optimize(tmp_path)
    assert results.winner == results.simple
    assert winning_server(results).engine == results.run.experiment.yours.engine
    assert "Nothing else that was tried beat that" in " ".join(findings.sentences(results))


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("is_garbled", FaultKind.WRONG),
        ("is_subtly_wrong", FaultKind.WRONG),
        ("dies_on_full_context", FaultKind.MEMORY),
        ("leaks", FaultKind.CRASH),
    ],
)
def test_the_fastest_config_does_not_win_with_a_fault(monkeypatch, tmp_path, fault, kind):
    MadeUpRig(**{fault: lambda spec: drafts(spec) == 4}).install(monkeypatch)
    results = optimize(tmp_path, boots=60)
    assert faults(results) == {kind}
    assert drafts(winning_server(results)) == 5 and has_preset(winning_server(results))


def test_a_death_narrows_the_search_and_does_not_end_it(monkeypatch, tmp_path):
    rig = MadeUpRig(boot_error=lambda spec: drafts(spec) == 4 and OUT_OF_MEMORY)
    rig.install(monkeypatch)
    results = optimize(tmp_path, boots=60)
    assert 1 <= sum(drafts(job.server) == 4 for job in rig.jobs) <= 3
    assert drafts(winning_server(results)) == 5


def test_a_lossy_config_needs_an_allowance_that_covers_its_cost(monkeypatch, tmp_path):
    """The made-up perplexity is a tenth higher through any compressed cache."""

    def speed(spec):
        return usual_speed(spec) * (1.3 if "kv_cache_dtype" in spec.engine else 1)

    rig = MadeUpRig(speed=speed).install(monkeypatch)
    optimize(tmp_path / "none")
    assert not any("kv_cache_dtype" in job.server.engine for job in rig.jobs)
    pin = {"kv_cache_dtype": ["yours", "fp8"], "patches": "recommended"}
    little = optimize(tmp_path / "little", quality=1, pin=pin, boots=60)
    assert faults(little) == {FaultKind.QUALITY}
    assert "kv_cache_dtype" not in winning_server(little).engine
    enough = optimize(tmp_path / "enough", quality="15%", pin=pin)
    assert winning_server(enough).engine["kv_cache_dtype"] == "fp8"


def test_output_that_cannot_be_checked_does_not_win(monkeypatch, tmp_path):
    rig = MadeUpRig(boot_error=lambda spec: "enable_trace_replay" in spec.engine and "no room")
    rig.install(monkeypatch)
    results = optimize(tmp_path)
    assert results.winner is None and faults(results) == {FaultKind.UNCHECKED}


def test_a_config_that_meets_the_needs_wins_over_a_faster_one_that_does_not(monkeypatch, tmp_path):
    rig = MadeUpRig(speed=lambda spec: 100 if spec.engine["max_model_len"] == 8192 else 90)
    rig.install(monkeypatch)
    results = optimize(tmp_path, context="16K")
    assert winning_server(results).engine["max_model_len"] == 16384
    assert findings.headline(results).endswith("with 16,384 tokens, and your config does not")


def test_it_goes_on_when_the_users_own_config_does_not_boot(monkeypatch, tmp_path):
    def is_the_users(spec):
        return not (has_preset(spec) or "enable_trace_replay" in spec.engine)

    MadeUpRig(boot_error=lambda spec: is_the_users(spec) and OUT_OF_MEMORY).install(monkeypatch)
    results = optimize(tmp_path)
    (cost,) = (check for check in results.checks_of(results.winner) if check.name == "perplexity")
    assert cost.result == "passed" and "uncompressed cache" in cost.detail
    assert "Your config failed (out of memory)" in " ".join(findings.sentences(results))


def test_a_broken_install_stops_it_and_a_mended_one_starts_afresh(monkeypatch, tmp_path):
    rig = MadeUpRig(boot_error=lambda _: "ImportError: no vllm").install(monkeypatch)
    shown = notebook.optimize(TINY, tmp_path)
    assert len(rig.jobs) == 4 and "not finished" in repr(shown.answer())
    assert "not finished" in repr(shown.figure()) and shown.frames["timings"].empty
    with pytest.raises(RuntimeError, match="ImportError: no vllm"):
        shown.raise_if_nothing_measured()
    MadeUpRig().install(monkeypatch)
    assert optimize(tmp_path).winner


def test_when_every_config_runs_out_of_memory_it_says_that_none_meets_the_needs(
    monkeypatch, tmp_path
):
    rig = MadeUpRig(boot_error=lambda _: OUT_OF_MEMORY).install(monkeypatch)
    shown = notebook.optimize(TINY | {"boots": 8}, tmp_path)
    assert len(rig.jobs) == 8 and "No config that was tried meets the needs" in repr(shown.answer())
    assert "out of memory" in repr(shown.tried()) and "No config" in repr(shown.to_paste())


def test_a_gpu_on_which_the_users_server_still_runs_is_refused(monkeypatch, tmp_path):
    MadeUpRig().install(monkeypatch)
    busy = SimpleNamespace(index=0, total_bytes=24 * 2**30, used_bytes=lambda: 22 * 2**30)
    monkeypatch.setattr(gpus, "list_visible", lambda _: [busy])
    with pytest.raises(InputError, match=r"22\.0 of its 24\.0 GiB in use"):
        optimize(tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_on_dummy_weights_the_answers_are_not_checked_and_the_depth_stays(monkeypatch, tmp_path):
    rig = MadeUpRig().install(monkeypatch)
    results = optimize(tmp_path, dummy_weights=True, synthetic_acceptance=3.2)
    assert {drafts(job.server) for job in rig.jobs} == {3}
    assert verdicts(results, results.winner) == {
        "full context": "passed",
        "soak": "passed",
        **dict.fromkeys(["output", "perplexity", "tool call"], "not checked"),
    }


def test_the_hours_limit_the_boots(monkeypatch, tmp_path):
    """A made-up boot takes 90 s."""
    MadeUpRig().install(monkeypatch)
    results = optimize(tmp_path, boots=None, hours=0.5, soak_minutes=1)
    assert results.winner and results.ending.stop is Stop.BUDGET
    assert 90 * len(results.run.trials) <= 1800


def test_a_run_that_pauses_at_every_boot_ends_as_one_that_does_not(monkeypatch, tmp_path):
    MadeUpRig().install(monkeypatch)
    whole = optimize(tmp_path / "whole")
    for _ in whole.run.trials:
        paused = optimize(tmp_path / "paused", budget_minutes=1e-9)
        assert findings.headline(Results(registry.open_run(tmp_path / "paused")))
    assert paused.run.journal == whole.run.journal
    assert [trial.id for trial in paused.run.trials] == [trial.id for trial in whole.run.trials]
    with pytest.raises(InputError, match="another experiment: context"):
        optimize(tmp_path / "paused", context=4096)


def test_a_lost_trial_or_a_damaged_journal_is_named(monkeypatch, tmp_path):
    MadeUpRig().install(monkeypatch)
    optimize(tmp_path)
    (tmp_path / "trials" / "002-config-1-round-0.json").unlink()
    with pytest.raises(InputError, match="lacks a trial of config 1"):
        registry.open_run(tmp_path)
    header = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(header | {"journal": {}}))
    with pytest.raises(InputError, match="journal is damaged"):
        registry.open_run(tmp_path)
