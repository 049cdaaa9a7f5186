"""`genesis-lab run` against a real server's real refusal, then real use and a short soak."""

import pytest

from genesis_lab.report import real_use
from genesis_lab.server import crashes
from genesis_lab.studies import registry
from genesis_lab.studies.cliff import memory_settings
from tests.cli.test_commands import cli

pytestmark = pytest.mark.boot
BLOCK_TOKENS = 128
EXPERIMENT = f"""
device: cpu
cache_gib: 0.03
resolution: {BLOCK_TOKENS}
ceilings: [boot, prompt, concurrent]
streams: 2
output_tokens: 2
confirm: false
"""
REAL_USE = """
probes: [chat, agent, image, tool-result, needles]
soak_minutes: 0.01
"""


def run_command(experiment, tmp_path_factory):
    home = tmp_path_factory.mktemp("live cliff")
    (home / "cliff.yaml").write_text(experiment)
    done = cli("run", home / "cliff.yaml", "--out", home / "run")
    assert done.returncode == 0, done.stderr
    assert "serves prompts of up to" in (home / "run" / "report.html").read_text()
    return registry.open_run(home / "run")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_command(EXPERIMENT + REAL_USE, tmp_path_factory)


@pytest.mark.slow
def test_the_longest_max_model_len_is_found_to_one_block_in_two_boots(tmp_path_factory):
    run = run_command(EXPERIMENT, tmp_path_factory)
    (result,) = memory_settings.setting_results(run.experiment, run.trials)
    refusal = result.boot_edge.failure
    assert (refusal.outcome, refusal.tokens) == (
        crashes.REFUSED,
        result.max_model_len + BLOCK_TOKENS,
    )
    assert refusal.estimate == result.max_model_len
    assert len(result.boots) == 2
    served = [edge.longest_served for edge in result.run_time_edges.values()]
    assert served == [result.max_model_len - 2] * 2


@pytest.mark.slow
def test_real_use_is_answered_and_a_text_model_is_not_blamed_for_an_image(run):
    results = real_use.results(run).set_index("probe")["result"].drop("soak")
    assert results.pop("image") == "skipped"
    assert results["needles"] == "passed"
    assert set(results) <= {"passed", "served", "wrong answer"} and len(results) == 4


@pytest.mark.slow
def test_the_soak_cycles_without_an_error(run):
    soak = run.trials[-1].result["soak"]
    assert soak["cause"] is None and len(soak["cycles"]) == 3
    assert all(cycle["memory_mib"] > 500 for cycle in soak["cycles"])
