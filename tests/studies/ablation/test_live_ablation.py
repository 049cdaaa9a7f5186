"""The whole path on real weights: an experiment file, papermill, real servers, a report."""

import json
import subprocess
import sys

import papermill
import psutil
import pytest
import torch

from genesis_lab import shipped
from genesis_lab.report import failed_boots
from genesis_lab.server import models
from genesis_lab.studies import registry
from genesis_lab.studies.ablation import decisions
from genesis_lab.workloads.prompts import QUESTIONS
from tests.processes import assert_all_end, find_engine_process, wait_for

pytestmark = pytest.mark.boot
NOTEBOOK = str(shipped.NOTEBOOKS / "ablation.ipynb")
OUTPUT_TOKENS = 24
EXPERIMENT = f"""
device: cpu
engine:
  max_model_len: 256
  kv_cache_memory_bytes: 67108864
  speculative_config: {{method: ngram, num_speculative_tokens: 5, prompt_lookup_max: 3}}
arms:
  stock: {{}}
  dies: {{engine: {{kv_cache_memory_bytes: 6000000}}}}
  garbled: {{engine: {{hf_overrides: {{rms_norm_eps: 10.0}}, speculative_config: null}}}}
  patched: {{patches: [P40, P77]}}
side_by_side: true
workloads: [{{kind: prose, requests: 1, output_tokens: {OUTPUT_TOKENS}}}]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("live run")
    (home / "experiment.yaml").write_text(EXPERIMENT)
    parameters = {
        "experiment": str(home / "experiment.yaml"),
        "out": str(home / "run"),
        "rounds": 1,
    }
    with pytest.MonkeyPatch.context() as shell:
        shell.setenv("GENESIS_PATCHES", "P77")
        papermill.execute_notebook(NOTEBOOK, home / "out.ipynb", parameters, progress_bar=False)
    return registry.open_run(home / "run")


def trial(run, arm):
    return next(trial for trial in run.trials if trial.arm == arm)


def prose(run, arm):
    return trial(run, arm).result["workloads"][0]


def test_a_dead_boot_has_its_cause_and_the_sweep_went_on(run):
    (failure,) = failed_boots.failures(run).itertuples()
    assert (failure.arm, failure.outcome) == ("dies", "boot_failed")
    assert "KV cache" in failure.cause


def test_the_output_check_tells_right_from_garbled(run):
    assert decisions.verdicts(run).set_index("arm")["verdict"].to_dict() == {
        "stock": "baseline",
        "dies": "no boot",
        "garbled": "wrong output",
        "patched": "undecided",
    }
    assert decisions.outputs(run).loc[["stock", "patched"], "agreement"].tolist() == [1, 1]
    assert decisions.outputs(run).loc[["stock", "patched"], "distance"].tolist() == [0, 0]


def test_p77_verifies_far_fewer_drafts_for_the_same_text(run):
    stock, patched = prose(run, "stock"), prose(run, "patched")
    assert patched["requests"][0]["token_ids"] == stock["requests"][0]["token_ids"]
    assert stock["drafts"] > OUTPUT_TOKENS / 2 > 2 * patched["drafts"]
    assert patched["engaged"]["P77"] > OUTPUT_TOKENS / 2


def test_receipts_tell_installed_from_engaged_and_the_shell_does_not_patch_stock(run):
    assert prose(run, "patched")["engaged"]["P40"] == 0
    assert all(receipt["installed"] == {} for receipt in trial(run, "stock").result["receipts"])


def test_the_plan_is_printed_once(run):
    patched = trial(run, "patched")
    log = (run.folder / "trials" / f"{patched.id}.log").read_text()
    assert log.count(f"genesis-lab plan {patched.result['receipts'][0]['plan']}") == 1


def test_the_cpu_server_agrees_with_transformers(run):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    chat = [{"role": "user", "content": QUESTIONS["prose"][0]}]
    commit = run.revisions[models.DEFAULT]
    assert commit == trial(run, "stock").engine["revision"] == models.PINNED[models.DEFAULT]
    tokenizer = AutoTokenizer.from_pretrained(models.DEFAULT, revision=commit)
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    request = prose(run, "stock")["requests"][0]
    model = AutoModelForCausalLM.from_pretrained(
        models.DEFAULT, revision=commit, dtype=torch.float32
    )
    with torch.no_grad():
        logits = model(torch.tensor([[*prompt, *request["token_ids"]]])).logits[0]
    assert logits[len(prompt) - 1 : -1].argmax(-1).tolist() == list(request["token_ids"])
    assert (request["prompt_tokens"], request["output_tokens"]) == (len(prompt), OUTPUT_TOKENS)


def test_the_notebook_shows_the_finding_and_saves_its_figures(run):
    assert "Output is wrong with garbled" in json.dumps(
        json.loads((run.folder.parent / "out.ipynb").read_text())["cells"]
    )
    assert {path.name for path in (run.folder / "figures").iterdir()} == {
        "ablation.png",
        "ablation.svg",
    }
    metrics = decisions.metrics(run).loc[("prose", "stock")]
    # One request has no variation, and a CPU no energy counter.
    missing = {"variation", "joules_per_token", "power_limit_w"}
    if metrics["acceptance_length"] == 1:
        missing.add("context_share")
    assert set(metrics.index[metrics.isna()]) == missing


@pytest.mark.slow
def test_a_killed_kernel_leaves_no_server_behind(tmp_path):
    words = ["-p", "out", str(tmp_path), "-p", "model", "synthetic:tiny-dense"]
    (tmp_path / "experiment.yaml").write_text("device: cpu")
    words += ["-p", "experiment", str(tmp_path / "experiment.yaml")]
    with subprocess.Popen(
        [sys.executable, "-m", "papermill", NOTEBOOK, str(tmp_path / "out.ipynb"), *words]
    ) as batch:
        wait_for(lambda: find_engine_process(batch.pid), seconds=300)
        family = psutil.Process(batch.pid).children(recursive=True)
        (kernel,) = psutil.Process(batch.pid).children()
        kernel.kill()
    assert_all_end(family)
