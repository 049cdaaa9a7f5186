"""One real server with the request patches and another package's, as a user would deploy it.

It is a tensor-parallel pair of spawned workers, runs from a read-only install, and has an API key.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import openai
import pytest
import redis
import torch
from safetensors.torch import load, save_file

import genesis_kernels
import genesis_lab
from genesis_lab.catalogue import registry
from genesis_lab.diagnose.logs import applicability
from genesis_lab.overlay import receipts
from genesis_lab.patches.serving import _replay, qwen3_parser_demo
from genesis_lab.server import log_figures, synthetic, synthetic_weights
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec
from tests.programs import PASSWORD, redis_server

pytestmark = [
    pytest.mark.boot,
    pytest.mark.skipif(torch.cuda.is_available(), reason="the pair runs on the CPU"),
]
KEY = "made-up-key"
EXAMPLE = Path(__file__).parents[3] / "examples" / "shortest-first"
CALL = qwen3_parser_demo.call("save_note", labels="['a']", days="None")
PIECES = ["No <tool_call> yet.</think>", CALL[:30], CALL[30:90], CALL[90:]]
TEMPLATE = (
    "{% for m in messages %}{{ m.content }}{% endfor %}<|im_start|><think>"
    "{% if enable_thinking is false %}</think>{% endif %}"
)


def write_model(folder):
    """All its logits are equal, and its tokenizer has Qwen's tags and the pieces of a reply."""
    tokenizer = _replay.character_tokenizer()
    tokenizer.add_tokens(PIECES)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    config = synthetic.MODELS[synthetic.TINY] | {
        "num_hidden_layers": 1,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "vocab_size": len(tokenizer),
        "eos_token_id": tokenizer.eos_token_id,
    }
    (folder / "config.json").write_text(json.dumps(config))
    synthetic_weights.write(folder, config)
    weights = load((folder / "model.safetensors").read_bytes())
    weights["lm_head.weight"].zero_()
    save_file(weights, folder / "model.safetensors")
    return str(folder)


def install_read_only(folder):
    """Root could write there anyway, so a test also compares the files."""
    site, example = folder / "site", shutil.copytree(EXAMPLE, folder / "example")
    pip = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, example], check=True)
    for package in (genesis_lab, genesis_kernels):
        skip = shutil.ignore_patterns("shipped", "__pycache__")
        shutil.copytree(package.__path__[0], site / package.__name__, ignore=skip)
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    return site


def files_in(site):
    found = (path for path in site.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.stat().st_mtime_ns for path in found}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    site = install_read_only(folder)
    with redis_server() as (store, store_url), pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.chdir(folder)
        registry.all_patches.cache_clear()
        spec = ServerSpec(
            write_model(folder / "model"),
            {
                "tensor_parallel_size": 2,
                "max_model_len": 1024,
                "kv_cache_memory_bytes": 2**24,
                "reasoning_parser": "qwen3",
                "tool_call_parser": "qwen3_coder",
                "enable_auto_tool_choice": True,
                "scheduling_policy": "priority",
                "max_num_batched_tokens": 1024,
                "max_num_seqs": 2,
                "speculative_config": {"method": "ngram", "num_speculative_tokens": 2},
            },
            {
                "PYTHONPATH": str(site),
                "VLLM_API_KEY": KEY,
                "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
                "GENESIS_P41_BACKEND": "redis",
                "GENESIS_P41_REDIS_URL": store_url,
                "GENESIS_P68_P69_LONG_CTX_THRESHOLD_CHARS": "100",
                "GENESIS_ENABLE_P84": "1",
            },
            ("P15", "P107", "P41", "P68", "P69", "PN16", "P70", "P82", "EX1", "PN12", "PN14"),
        )
        with LocalServer(spec, "cpu", folder / "log") as server:
            server.site, server.files = site, files_in(site)
            server.store, server.store_url = store, store_url
            server.wait_until_ready()
            server.openai = openai.OpenAI(
                base_url=f"{server.url}/v1",
                api_key=KEY,
                max_retries=0,
                http_client=httpx.Client(trust_env=False, timeout=300),
            )
            yield server
    registry.all_patches.cache_clear()
    subprocess.run(["chmod", "-R", "u+w", site], check=True)


def counts(server):
    return receipts.engagement_counts(server.receipts())


def question(server, prompt="Go.", **options):
    messages = [{"role": "user", "content": prompt}]
    return {"model": server.spec.model, "messages": messages, "temperature": 0, **options}


def dictated(server, pieces, **options):
    """The biases put the pieces in order, and the penalty drops each once it is said."""
    tokens = [server.client.tokenize(piece)[0] for piece in (*pieces, "<|im_end|>")]
    bias = {token: 50 - place / 4 for place, token in enumerate(tokens)}
    return question(
        server, tools=qwen3_parser_demo.TOOLS, logit_bias=bias, presence_penalty=2, **options
    )


def test_the_official_client_gets_typed_calls_whole_and_streamed(served):
    chat = served.openai.chat.completions
    whole = chat.create(**dictated(served, PIECES))
    chunks = list(chat.create(**dictated(served, PIECES, stream=True)))
    assert whole.usage.completion_tokens_details.reasoning_tokens > 0
    (choice,) = whole.choices
    assert (choice.finish_reason, choice.message.reasoning) == ("tool_calls", "No <tool_call> yet.")
    arguments = choice.message.tool_calls[0].function.arguments
    assert json.loads(arguments) == {"labels": ["a"], "days": None}
    pieces = [piece for chunk in chunks for piece in chunk.choices[0].delta.tool_calls or ()]
    assert "".join(piece.function.arguments for piece in pieces) == arguments
    assert chunks[-1].choices[0].finish_reason == "tool_calls"


def test_the_responses_api_gets_the_same_call(served):
    chat = dictated(served, PIECES)
    asked = {
        "model": chat["model"],
        "input": "Go.",
        "tools": [{"type": "function", **qwen3_parser_demo.TOOLS[0]["function"]}],
        "temperature": 0,
        "extra_body": {key: chat[key] for key in ("logit_bias", "presence_penalty")},
    }
    *_, last = served.openai.responses.create(**asked, stream=True)
    for response in (served.openai.responses.create(**asked), last.response):
        reasoning, call = response.output
        assert reasoning.content[0].text == "No <tool_call> yet."
        assert json.loads(call.arguments) == {"labels": ["a"], "days": None}


@pytest.mark.parametrize("stream", [False, True])
def test_a_turn_that_stops_at_a_call_is_an_error(served, stream):
    with pytest.raises(openai.APIError, match="neither an answer nor a tool call"):
        list(served.openai.chat.completions.create(**dictated(served, PIECES[:1], stream=stream)))


def test_the_policies_change_what_the_model_sees(served):
    def prompt_of(*args, **options):
        extra = {"return_prompt_text": True}
        asked = question(served, *args, max_tokens=1, extra_body=extra, **options)
        return served.openai.chat.completions.create(**asked).prompt_text

    assert prompt_of("Hello").endswith("</think>") and prompt_of("Prove it").endswith("<think>")
    assert "The tools are: save_note" in prompt_of("x" * 100, tools=qwen3_parser_demo.TOOLS)
    assert counts(served)["P68"] == 1


def test_a_repeat_is_answered_from_redis_but_never_without_the_key(served):
    asked, before = question(served, "Again?", max_tokens=4, logprobs=True), counts(served)
    first, second = (served.openai.chat.completions.create(**asked) for _ in range(2))
    assert (first.choices, first.usage) == (second.choices, second.usage) and first.id != second.id
    assert {id_: (counts(served) - before)[id_] for id_ in ("P41", "EX1")} == {"P41": 1, "EX1": 1}
    with httpx.Client(base_url=served.url, trust_env=False, timeout=300) as stranger:
        for headers in ({}, {"Authorization": "Bearer other"}):
            reply = stranger.post("/v1/chat/completions", json=asked, headers=headers)
            assert reply.status_code == 401
        for _ in range(2):
            stranger.post("/invocations", json=asked)
    for change in ({"temperature": 1}, {"temperature": 1}, {"max_tokens": 3}):
        served.openai.chat.completions.create(**asked | change)
    list(served.openai.chat.completions.create(**asked, stream=True))
    assert (counts(served) - before)["P41"] == 1


def test_the_model_answers_when_an_entry_is_damaged_or_redis_is_gone(served):
    def complete():
        asked = {"model": served.spec.model, "prompt": "abc", "max_tokens": 3, "temperature": 0}
        return served.openai.completions.create(**asked).choices

    first, before = complete(), counts(served)["P41"]
    assert complete() == first
    with redis.from_url(served.store_url) as client:
        for key in client.scan_iter(_type="string"):
            client.set(key, b"\xff{")
    assert complete() == first
    served.store.kill()
    assert complete() == first and counts(served)["P41"] == before + 1


def test_each_rank_checks_what_it_loaded_and_one_logs_it(served):
    """The config promises PN12 a dense, eager model. Each rank's half of a layer is too narrow."""
    found, log = served.receipts(), served.log.read_text()
    (first,) = (receipt for receipt in found if "forecast" in receipt)
    assert first["forecast"]["PN12"] and first["max_num_batched_tokens"] == 1024
    checks = [receipt["checks"]["PN12"] for receipt in found if "checks" in receipt]
    assert [check["applies"] for check in checks] == [False, False]
    assert log.count("genesis-lab plan ") == log.count("PN12 does not apply") == 1
    assert applicability.inapplicable_patches(log) == {
        "PN12": checks[0]["reason"],
        "PN14": "no layer has a TurboQuant cache",
    }
    assert log_figures.logged_options(log)[1].count("PN12") == 1


def test_both_spawned_ranks_engage_and_nothing_is_written_or_leaked(served):
    def steps():
        return [receipt["engaged"]["P82"] for receipt in served.receipts()]

    before = steps()
    served.client.generate([5] * 12, 4, allowed_token_ids=[5])
    assert steps() == before
    served.client.generate([5] * 12, 4, allowed_token_ids=[5], temperature=1)
    assert sum(now > then for now, then in zip(steps(), before, strict=True)) == 2
    assert counts(served)["P70"] == 1
    found = served.receipts()
    assert len(found) == 4 and files_in(served.site) == served.files
    log = served.log.read_text()
    assert "P84 is retired" in log and "written for other code" not in log
    assert PASSWORD not in log + json.dumps(found)
