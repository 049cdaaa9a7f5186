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
from genesis_lab.server import log_stats, synthetic, synthetic_weights
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec
from tests.programs import PASSWORD, redis_server

pytestmark = [
    pytest.mark.boot,
    pytest.mark.skipif(torch.cuda.is_available(), reason="the pair runs on the CPU"),
]
API_KEY = "made-up-key"
EXAMPLE = Path(__file__).parents[3] / "examples" / "shortest-first"
CALL = qwen3_parser_demo.format_call("save_note", labels="['a']", days="None")
REPLY_TOKENS = ["No <tool_call> yet.</think>", CALL[:30], CALL[30:90], CALL[90:]]
TEMPLATE = (
    "{% for m in messages %}{{ m.content }}{% endfor %}<|im_start|><think>"
    "{% if enable_thinking is false %}</think>{% endif %}"
)


def write_model(folder):
    """Writes a model whose logits are all equal, with tokens for Qwen's tags and for a reply."""
    tokenizer = _replay.character_tokenizer()
    tokenizer.add_tokens(REPLY_TOKENS)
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
    """Installs our packages and the example into a read-only folder, and returns it.

    Root could write there anyway, so a test also compares the files.
    """
    site = folder / "site"
    example = shutil.copytree(EXAMPLE, folder / "example")
    pip = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, example], check=True)
    for package in (genesis_lab, genesis_kernels):
        skip = shutil.ignore_patterns("shipped", "__pycache__")
        shutil.copytree(package.__path__[0], site / package.__name__, ignore=skip)
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    return site


def file_mtimes(site):
    # Python writes bytecode as NAME.pyc.NUMBER, and then renames it.
    files = (path for path in site.rglob("*") if path.is_file() and ".pyc" not in path.suffixes)
    return {path: path.stat().st_mtime_ns for path in files}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    site = install_read_only(folder)
    mtimes_at_start = file_mtimes(site)
    with redis_server() as (redis_process, redis_url), pytest.MonkeyPatch.context() as patch:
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
                "VLLM_API_KEY": API_KEY,
                "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
                "GENESIS_P41_BACKEND": "redis",
                "GENESIS_P41_REDIS_URL": redis_url,
                "GENESIS_P68_P69_LONG_CTX_THRESHOLD_CHARS": "100",
                "GENESIS_ENABLE_P84": "1",
            },
            ("P15", "P107", "P41", "P68", "P69", "PN16", "P70", "P82", "EX1", "PN12", "PN14"),
        )
        with LocalServer(spec, "cpu", folder / "log") as server:
            server.site = site
            server.mtimes_at_start = mtimes_at_start
            server.redis_process = redis_process
            server.redis_url = redis_url
            server.wait_until_ready()
            server.openai = openai.OpenAI(
                base_url=f"{server.url}/v1",
                api_key=API_KEY,
                max_retries=0,
                http_client=httpx.Client(trust_env=False, timeout=300),
            )
            yield server
    registry.all_patches.cache_clear()
    subprocess.run(["chmod", "-R", "u+w", site], check=True)


def engagement_counts(server):
    return receipts.engagement_counts(server.receipts())


def chat_request(server, prompt="Go.", **options):
    messages = [{"role": "user", "content": prompt}]
    return {"model": server.spec.model, "messages": messages, "temperature": 0, **options}


def forced_reply_request(server, fragments, **options):
    """Returns a chat request that makes the model write these tokens and then stop.

    The biases put the tokens in order, and the penalty drops each once it is written.
    """
    tokens = [server.client.tokenize(fragment)[0] for fragment in (*fragments, "<|im_end|>")]
    bias = {token: 50 - position / 4 for position, token in enumerate(tokens)}
    return chat_request(
        server, tools=qwen3_parser_demo.TOOLS, logit_bias=bias, presence_penalty=2, **options
    )


def test_the_official_client_gets_typed_calls_whole_and_streamed(server):
    chat = server.openai.chat.completions
    whole = chat.create(**forced_reply_request(server, REPLY_TOKENS))
    chunks = list(chat.create(**forced_reply_request(server, REPLY_TOKENS, stream=True)))
    assert whole.usage.completion_tokens_details.reasoning_tokens > 0
    (choice,) = whole.choices
    assert (choice.finish_reason, choice.message.reasoning) == ("tool_calls", "No <tool_call> yet.")
    arguments = choice.message.tool_calls[0].function.arguments
    assert json.loads(arguments) == {"labels": ["a"], "days": None}
    fragments = [
        fragment for chunk in chunks for fragment in chunk.choices[0].delta.tool_calls or ()
    ]
    assert "".join(fragment.function.arguments for fragment in fragments) == arguments
    assert chunks[-1].choices[0].finish_reason == "tool_calls"


def test_the_responses_api_gets_the_same_call(server):
    chat = forced_reply_request(server, REPLY_TOKENS)
    request = {
        "model": chat["model"],
        "input": "Go.",
        "tools": [{"type": "function", **qwen3_parser_demo.TOOLS[0]["function"]}],
        "temperature": 0,
        "extra_body": {key: chat[key] for key in ("logit_bias", "presence_penalty")},
    }
    *_, last = server.openai.responses.create(**request, stream=True)
    for response in (server.openai.responses.create(**request), last.response):
        reasoning, call = response.output
        assert reasoning.content[0].text == "No <tool_call> yet."
        assert json.loads(call.arguments) == {"labels": ["a"], "days": None}


@pytest.mark.parametrize("stream", [False, True])
def test_a_turn_that_stops_at_a_call_is_an_error(server, stream):
    with pytest.raises(openai.APIError, match="neither an answer nor a tool call"):
        list(
            server.openai.chat.completions.create(
                **forced_reply_request(server, REPLY_TOKENS[:1], stream=stream)
            )
        )


def test_the_policies_change_what_the_model_sees(server):
    def rendered_prompt(prompt, **options):
        extra = {"return_prompt_text": True}
        request = chat_request(server, prompt, max_tokens=1, extra_body=extra, **options)
        return server.openai.chat.completions.create(**request).prompt_text

    assert rendered_prompt("Hello").endswith("</think>") and rendered_prompt("Prove it").endswith(
        "<think>"
    )
    assert "The tools are: save_note" in rendered_prompt("x" * 100, tools=qwen3_parser_demo.TOOLS)
    assert engagement_counts(server)["P68"] == 1


def test_a_repeat_is_answered_from_redis_but_never_without_the_key(server):
    request = chat_request(server, "Again?", max_tokens=4, logprobs=True)
    before = engagement_counts(server)
    first, second = (server.openai.chat.completions.create(**request) for _ in range(2))
    assert (first.choices, first.usage) == (second.choices, second.usage) and first.id != second.id
    added = engagement_counts(server) - before
    assert added["P41"] == added["EX1"] == 1
    with httpx.Client(base_url=server.url, trust_env=False, timeout=300) as anonymous:
        for headers in ({}, {"Authorization": "Bearer other"}):
            reply = anonymous.post("/v1/chat/completions", json=request, headers=headers)
            assert reply.status_code == 401
        for _ in range(2):
            anonymous.post("/invocations", json=request)
    for change in ({"temperature": 1}, {"temperature": 1}, {"max_tokens": 3}):
        server.openai.chat.completions.create(**request | change)
    list(server.openai.chat.completions.create(**request, stream=True))
    assert (engagement_counts(server) - before)["P41"] == 1


def test_the_model_answers_when_an_entry_is_damaged_or_redis_is_gone(server):
    def complete():
        request = {"model": server.spec.model, "prompt": "abc", "max_tokens": 3, "temperature": 0}
        return server.openai.completions.create(**request).choices

    first = complete()
    before = engagement_counts(server)["P41"]
    assert complete() == first
    with redis.from_url(server.redis_url) as client:
        for key in client.scan_iter(_type="string"):
            client.set(key, b"\xff{")
    assert complete() == first
    server.redis_process.kill()
    assert complete() == first and engagement_counts(server)["P41"] == before + 1


def test_each_rank_checks_what_it_loaded_and_one_logs_it(server):
    """The config promises PN12 a dense, eager model. Each rank's half of a layer is too narrow."""
    all_receipts = server.receipts()
    log = server.log.read_text()
    (first,) = (receipt for receipt in all_receipts if "forecast" in receipt)
    assert first["forecast"]["PN12"] and first["max_num_batched_tokens"] == 1024
    checks = [receipt["checks"]["PN12"] for receipt in all_receipts if "checks" in receipt]
    assert [check["applies"] for check in checks] == [False, False]
    assert log.count("genesis-lab plan ") == log.count("PN12 does not apply") == 1
    assert applicability.inapplicable_patches(log) == {
        "PN12": checks[0]["reason"],
        "PN14": "no layer has a TurboQuant cache",
    }
    assert log_stats.logged_options(log)[1].count("PN12") == 1


def test_both_spawned_ranks_engage_and_nothing_is_written_or_leaked(server):
    def p82_counts():
        return [receipt["engaged"]["P82"] for receipt in server.receipts()]

    before = p82_counts()
    server.client.generate([5] * 12, 4, allowed_token_ids=[5])
    assert p82_counts() == before
    server.client.generate([5] * 12, 4, allowed_token_ids=[5], temperature=1)
    assert sum(now > then for now, then in zip(p82_counts(), before, strict=True)) == 2
    assert engagement_counts(server)["P70"] == 1
    all_receipts = server.receipts()
    assert len(all_receipts) == 4 and file_mtimes(server.site) == server.mtimes_at_start
    log = server.log.read_text()
    assert "P84 is retired" in log and "written for other code" not in log
    assert PASSWORD not in log + json.dumps(all_receipts)
