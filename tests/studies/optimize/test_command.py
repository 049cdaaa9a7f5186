"""`genesis-lab optimize` and its notebook: from a user's file, on made-up boots, to a new file."""

import re
import shutil

import papermill
import pytest
import yaml
from typer.testing import CliRunner

from genesis_lab import notebook, shipped
from genesis_lab.cli.main import app
from genesis_lab.errors import InputError
from genesis_lab.notebook._start import read_start
from genesis_lab.report import html_report
from genesis_lab.server import synthetic
from genesis_lab.studies import registry
from genesis_lab.studies.optimize.report.results import Results
from scripts import recorded
from tests.cli.test_commands import cli
from tests.studies.optimize.made_up_rig import MadeUpRig

SECRET = "sk-0123456789abcdefghij"
COMPOSE = f"""\
# My rig
services:
  vllm:
    image: vllm/vllm-openai:v0.35.0
    ports: ["127.0.0.1:8000:8000"]
    environment:
      VLLM_API_KEY: {SECRET}
    command:
      - {synthetic.TINY_HYBRID_MTP}
      - --max-model-len
      - "8192"  # enough for me
      - --max-num-seqs=1
      - --speculative-config
      - '{{"method": "mtp", "num_speculative_tokens": 3}}'
"""
LAUNCHES = {"optimize-27b": "qwen3.6-27b-int8.sh", "optimize-cpu": "smollm2-ngram.sh"}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The recorded runs' tests write real reports.
    monkeypatch.setattr(html_report, "write", lambda _, folder, __: folder / "report.html")
    (tmp_path / "compose.yml").write_text(COMPOSE)
    (tmp_path / "keys.yaml").write_text("device: cuda\nboots: 25\n")
    return tmp_path


def optimize(*arguments):
    flags = ["optimize", *arguments, "--experiment", "keys.yaml"]
    return CliRunner().invoke(app, flags, catch_exceptions=False)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_the_result_is_the_users_file_with_the_winners_changes(
    home, monkeypatch, encoding, newline
):
    (home / "compose.yml").write_bytes(COMPOSE.replace("\n", newline).encode(encoding))
    MadeUpRig().install(monkeypatch)
    result = optimize("compose.yml", "--context", "16K")
    assert result.exit_code == 0 and "To paste into a thread" in result.stdout
    tuned = (home / "compose.tuned.yml").read_text()
    service = yaml.safe_load(tuned)["services"]["vllm"]
    assert service["environment"] == {"VLLM_API_KEY": SECRET, "GENESIS_PATCHES": "recommended"}
    assert re.search('"16384" +# enough for me', tuned) and '"num_speculative_tokens": 4' in tuned
    assert len(service["command"]) == 6
    saved = [file.read_text() for file in (home / "runs/optimize-compose").rglob("*.json")]
    assert saved and SECRET not in "".join([*saved, result.output])


def test_if_nothing_wins_no_file_is_written(home, monkeypatch):
    MadeUpRig(speed=lambda _: 100).install(monkeypatch)
    result = optimize("compose.yml", "--out", "tuned.yml")
    assert result.exit_code == 0 and "nothing is changed" in result.stdout
    assert not (home / "tuned.yml").exists()


def test_a_paused_run_writes_no_file_and_exports_only_a_named_config(home, monkeypatch):
    MadeUpRig().install(monkeypatch)
    result = optimize("compose.yml", "--run", "run", "--budget-minutes", "1e-9")
    assert "not finished" in result.stdout and not (home / "compose.tuned.yml").exists()
    run, best_arm = registry.open_run(home / "run"), registry.find_study("optimize").best_arm
    with pytest.raises(InputError, match="not finished"):
        best_arm(run, None)
    assert best_arm(run, "Yours").spec == run.experiment.yours


def test_it_starts_from_a_models_name(home, monkeypatch):
    model = home / "my model"
    model.mkdir()
    shutil.copy(synthetic.folder(synthetic.TINY_HYBRID_MTP) / "config.json", model)
    MadeUpRig().install(monkeypatch)
    assert optimize(str(model / "config.json"), "--context", "8K").exit_code == 0
    line = (home / "tuned.sh").read_text()
    assert f"vllm serve '{model}'" in line and "--tool-call-parser=qwen3_coder" in line
    assert "GENESIS_PATCHES=recommended" in line and "--max-model-len=8192" in line


def test_a_dry_run_prints_the_space_and_the_plan_and_boots_nothing(home, monkeypatch):
    rig = MadeUpRig().install(monkeypatch)
    result = optimize("compose.yml", "--dry-run", "--pin", "drafter=mtp:2", "--quality", "1%")
    assert "drafter: mtp:2\n" in result.stdout and "turboquant_k8v4 (lossy)" in result.stdout
    assert "Boots: up to 25" in result.stdout and not rig.jobs and not (home / "runs").exists()


@pytest.mark.parametrize(
    ("variables", "patches"),
    [
        ("GENESIS_PATCHES=recommended,P41", ["recommended", "P41"]),
        ("GENESIS_ENABLE_P77=1", ["P77"]),
        ("", []),
    ],
)
def test_the_users_own_patches_are_part_of_their_config(home, variables, patches):
    (home / "serve.sh").write_text(f"{variables} vllm serve {synthetic.TINY}\n")
    assert read_start("serve.sh", None, {}).keys["patches"] == patches


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["compose.yaml"], "compose.yaml does not exist"),
        (["compose.yml", "--out", "compose.yml"], "compose.yml exists"),
        (["compose.yml", "--out", "no/tuned.yml"], "cannot be written"),
        (["compose.yml", "--context", "1M"], "the model's limit"),
        (["compose.yml", "--prompts", "no.jsonl"], "no.jsonl"),
        (["synthetic:tiny-dense", "--service", "a"], "are for a launch file"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_bad_input_exits_2_before_anything_is_written(home, arguments, cause):
    process = cli("optimize", *arguments)
    assert process.returncode == 2 and "Traceback" not in process.stderr
    assert cause in process.stderr and not (home / "runs").exists()


@pytest.mark.parametrize("name", LAUNCHES)
def test_a_recording_is_that_of_its_script_and_its_experiment_and_has_a_confirmed_gain(name):
    results = Results(recorded.optimize(name))
    start = read_start(recorded.ROOT / "benchmarks/launches" / LAUNCHES[name], name, {})
    for source in (start.keys, name):
        assert registry.load_experiment(source).saved_keys() == results.run.experiment.saved_keys()
    assert results.gains(results.yours)[results.winner].low >= 1.3


def test_on_the_27b_the_winner_beats_recommended_and_serves_128k():
    results = Results(recorded.optimize("optimize-27b"))
    assert results.gains(results.simple)[results.winner].is_confirmed
    checks = {check.name: check for check in results.checks_of(results.winner)}
    assert checks["full context"].result == "passed" and "131,072" in checks["full context"].detail
    assert {checks[name].result for name in ("output", "perplexity", "tool call")} == {
        "not checked"
    }


def test_a_finished_run_opens_on_any_machine_and_compares_in_frames(tmp_path):
    folder = shutil.copytree(recorded.DATA / "optimize-27b", tmp_path / "run")
    shown = notebook.optimize("optimize-27b", folder)
    configs = shown.frames["configs"].set_index("role")
    assert configs.loc["winner", "ratio"] > configs.loc["simple", "ratio"] > 1
    assert len(shown.frames["boots"]) == len(shown.frames["timings"]) == 13
    assert "Rests on dummy weights" in shown.figure().figure.get_supxlabel()
    assert "Config 4 has" in repr(notebook.release(folder).overview())


def test_papermill_replays_a_run_and_stops_at_a_misspelling(tmp_path):
    folder = shutil.copytree(recorded.DATA / "optimize-cpu", tmp_path / "run")
    book = shipped.NOTEBOOKS / "optimize.ipynb"
    page = html_report.write(book, folder, "Mine").read_text()
    assert "perplexity" in page and "genesis-lab optimize: " in page
    assert (folder / "figures" / "optimize.png").is_file()
    with pytest.raises(papermill.PapermillExecutionError, match="nearest match is 'context'"):
        papermill.execute_notebook(str(book), None, {"contxt": "8K"}, progress_bar=False)


def test_the_notebook_searches_from_a_file(home, monkeypatch):
    MadeUpRig().install(monkeypatch)
    shown = notebook.optimize("keys.yaml", start="compose.yml", pin="drafter=mtp:4")
    assert "GENESIS_PATCHES=recommended" in repr(shown.answer())
    assert "runs/optimize-compose" in repr(shown)
