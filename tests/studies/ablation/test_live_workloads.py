"""Each kind of workload and check, on a real server that is already running."""

import json
import shlex
import sys

import pytest
import torch

from genesis_lab import notebook
from genesis_lab.cli import verify
from genesis_lab.report import real_use
from genesis_lab.server import models
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies import registry
from genesis_lab.studies.ablation import decisions
from genesis_lab.workloads import perplexity, self_check
from genesis_lab.workloads.prompts import Workload

pytestmark = pytest.mark.boot
BOUNDED_THINKING = registry.load_experiment("bounded-thinking")
ENGINE = {
    # Room for an agent's second turn.
    "max_model_len": 3072,
    "reasoning_config": BOUNDED_THINKING.engine["reasoning_config"],
    "speculative_config": {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 2},
}
ASKS_THE_SERVER = (
    "import httpx, os; url = os.environ['OPENAI_BASE_URL'] + '/models'; "
    "print(httpx.get(url, trust_env=False).json()['data'][0]['max_model_len'])"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    log = tmp_path_factory.mktemp("running") / "log"
    with LocalServer(ServerSpec(models.DEFAULT, ENGINE), "cpu", log) as server:
        server.wait_until_ready()
        yield server


def measure(home, **keys):
    (home / "experiment.yaml").write_text(json.dumps({"rounds": 1} | keys))
    return notebook.measure(home / "experiment.yaml", home / "run")


def test_workloads_checks_and_the_users_score(server, tmp_path):
    (tmp_path / "own.jsonl").write_text('{"prompt": "Say: one two one two one two one two"}\n')
    short = {"output_tokens": 8, "requests": 2}
    run = measure(
        tmp_path,
        arms={"mine": {"url": f"{server.url}/v1/"}},
        workloads=[
            {"kind": "prose", "temperature": 0.6, "top_p": 0.95, "top_k": 20, **short},
            {"kind": "code", "streams": 2, **short},
            {"kind": "length", "prompt_tokens": 256, "shared_tokens": 128, "warm_ups": 1, **short},
            {"kind": "file", "file": str(tmp_path / "own.jsonl"), **short},
        ],
        probes="json",
        score_command=shlex.join([sys.executable, "-c", ASKS_THE_SERVER]),
    )
    assert [trial.cause for trial in run.trials] == [None, None]
    metrics = decisions.metrics(run).droplevel("arm")
    assert metrics["cache_hit_rate"].tolist() == [0, 0, 0.5, 0]
    assert (metrics[["prefill_tok_s", "total_tok_s", "variation"]] > 0).all(axis=None)
    own = metrics.loc["own.jsonl"]
    assert len(own["acceptance_by_position"]) == 2
    assert 1 + sum(own["acceptance_by_position"]) == pytest.approx(own["acceptance_length"])
    assert real_use.results(run)["result"].tolist() == ["passed", "scored 3072"]

    shown = notebook.ablation(out=run.folder)
    assert "a server that was already running" in repr(shown.setup())
    assert "accepted by draft position" in repr(shown.more_speed())
    assert "Say: one" not in "".join(path.read_text() for path in run.folder.rglob("*.json"))
    assert server.client.is_healthy()


def test_files_are_written_back_and_an_agents_second_turn_hits_the_cache(server, tmp_path):
    run = measure(
        tmp_path,
        arms={"mine": {"url": server.url}},
        workloads=[
            {"kind": "copy", "requests": 1, "output_tokens": 24},
            {"kind": "edit", "requests": 1, "output_tokens": 8},
            {"kind": "agent", "requests": 2, "output_tokens": 8},
        ],
    )
    (trial,) = run.trials
    assert trial.cause is None and trial.result["flags"] == []
    copy, edit, agent = trial.result["workloads"]
    written = server.client.detokenize(copy["requests"][0]["token_ids"])
    assert Workload(kind="copy").written_answer(0)[:30] in written
    assert copy["accepted"] > 0
    assert copy["cache_hits"] == edit["cache_hits"] == 0

    first, second = (request["prompt_tokens"] for request in agent["requests"])
    assert agent["cache_queries"] == first + second
    # All of the first turn but its last, partial block.
    assert first - 128 < agent["cache_hits"] <= first + 8


def test_a_thinking_budget_ends_the_thinking_and_the_answers_are_marked(server, tmp_path):
    budgets = [0, 32]
    (workload,) = BOUNDED_THINKING.saved_keys()["workloads"]
    run = measure(
        tmp_path,
        arms={"mine": {"url": server.url}},
        sweep={"request.thinking_token_budget": budgets},
        workloads=[workload | {"requests": 2, "output_tokens": 44}],
    )
    client = server.client
    marker_tokens = len(client.tokenize(ENGINE["reasoning_config"]["reasoning_end_str"]))
    for budget, trial in zip(budgets, run.trials, strict=True):
        assert trial.cause is None and trial.result["flags"] == []
        for request in trial.result["workloads"][0]["requests"]:
            token_ids = list(request["token_ids"])
            assert "Answer: [" not in client.detokenize(token_ids[:budget])
            assert "Answer: [" in client.detokenize(token_ids[: budget + marker_tokens])

    shown = notebook.ablation(out=run.folder)
    requests = shown.frames["requests"]
    # SmolLM2 can halve 12. It fails the question of two steps, and runs on if it may think.
    assert requests["correct"].tolist() == [True, False, True, False]
    assert requests["cut_off"].tolist() == [False, False, False, True]
    assert shown.quality().caption.startswith("The quickest to answer is mine, thinking_token")


def test_a_request_that_the_server_rejects_fails_the_boot_with_its_cause(server, tmp_path):
    (trial,) = measure(
        tmp_path,
        arms={"a": {"url": server.url, "request": {"min_p": 7}}},
        workloads=[{"kind": "prose", "temperature": 1}],
    ).trials
    assert trial.outcome == "run_failed" and "min_p" in trial.cause


def test_a_texts_score_is_that_of_transformers(server):
    from transformers import AutoModelForCausalLM

    workload = Workload(kind="perplexity", requests=1)
    (text,) = perplexity.Perplexity([(workload, 140)])(server)["texts"]
    assert [tokens for tokens, _ in text["blocks"]] == [128, 11]
    model = AutoModelForCausalLM.from_pretrained(
        models.DEFAULT, revision=models.PINNED[models.DEFAULT], dtype=torch.float32
    )
    tokens = torch.tensor(perplexity.passages(server.client, workload, 140))
    with torch.no_grad():
        loss = float(model(tokens, labels=tokens).loss)
    assert sum(nats for _, nats in text["blocks"]) / 139 == pytest.approx(loss, abs=1e-3)


@pytest.mark.slow
def test_timing_it_again_is_not_another_boot(server, tmp_path):
    arms, quick = {"a": {"url": server.url}, "b": {"url": server.url}}, {"output_tokens": 8}
    run = measure(
        tmp_path, arms=arms, rounds=2, workloads=[{"kind": "code", "requests": 1} | quick]
    )
    assert decisions.verdicts(run)["verdict"].tolist() == ["baseline", decisions.ONE_BOOT]


def test_the_wrong_server_is_not_measured(server, tmp_path):
    (trial,) = measure(tmp_path, model="another/model", arms={"a": {"url": server.url}}).trials
    assert f"serves {models.DEFAULT}" in trial.cause


def test_verify_passes_a_sound_server_and_can_tell_other_tokens(server, capsys, monkeypatch):
    monkeypatch.setattr(self_check, "ANSWER_TOKENS", 12)
    assert verify.run_checks(server.url, models.DEFAULT, "none", 120, as_json=True) == 0
    checks = {c["name"]: c["result"] for c in json.loads(capsys.readouterr().out)["checks"]}
    assert checks.pop("speculation") in ("passed", "undecided")
    assert checks == dict.fromkeys(("model", "stream", "output", "health"), "passed")
    prompt = server.client.tokenize("Once upon a time")
    assert server.client.count_top_ranked(prompt, range(1000, 1016)) <= 2
