"""Logs written for these tests, in the form of vLLM's."""

import pytest

from genesis_lab.server import crashes, log_stats
from genesis_lab.server.crashes import Crash

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 194.00 MiB."
MODEL = ("models/qwen3_5/nvidia/model.py", "forward", "x = self.self_attn(")
MODEL_MLP = ("models/qwen3_5/nvidia/model.py", "forward", "x = self.mlp(x)")
LINEAR = ("model_executor/layers/linear.py", "forward", "y = multiply(x)")
DUMP = (
    "Dumping scheduler output for model execution: SchedulerOutput(scheduled_new_reqs=[], "
    "cached=Data(num_computed_tokens={}), total_num_scheduled_tokens=4128)"
)


def log_lines(*lines, level="ERROR"):
    return "".join(f"(EngineCore pid=7) {level} 01-02 03:04:05 [a.py:1] {line}\n" for line in lines)


def traceback(*frames, error=OOM, level="ERROR"):
    lines = [
        line
        for file, function, source in frames
        for line in (f'  File "/venv/vllm/{file}", line 1, in {function}', f"    {source}")
    ]
    return log_lines("Traceback (most recent call last):", *lines, error, level=level)


@pytest.mark.parametrize(
    ("frames", "site"),
    [
        ([MODEL, ("v1/attention/backends/turboquant_attn.py", "_continue", "")], "attention"),
        ([MODEL, LINEAR], "attention"),
        ([MODEL_MLP, LINEAR], "ffn"),
        ([("third_party/flash_linear_attention/ops/chunk.py", "forward", "")], "gdn"),
        ([("models/qwen3_5/nvidia/mtp.py", "forward", ""), MODEL], "draft"),
        ([("model_loader/base_loader.py", "load_model", ""), LINEAR], "weights"),
        ([("v1/worker/gpu/model_runner.py", "capture_model", ""), MODEL], "graph"),
        ([LINEAR], None),
    ],
)
def test_an_oom_is_attributed_to_its_part_of_the_model(frames, site):
    assert crashes.classify_crash(traceback(*frames), booted=True) == Crash(
        crashes.OOM_AT_RUNTIME, site
    )
    assert crashes.classify_crash(traceback(*frames), booted=False) == Crash(
        crashes.OOM_AT_BOOT, site
    )


def test_a_workers_site_is_found_behind_the_engines_echo():
    echo = traceback(LINEAR, error="RuntimeError: Worker failed with error 'CUDA out of memory.'")
    assert crashes.classify_crash(traceback(MODEL) + echo, booted=True).site == "attention"


@pytest.mark.parametrize(
    ("computed_tokens", "expected"), [("[99072]", (99072, 103200)), ("[9, 8]", (None, None))]
)
def test_the_fatal_step_is_located_only_for_a_lone_prompt(computed_tokens, expected):
    death = crashes.classify_crash(
        log_lines(DUMP.format(computed_tokens)) + traceback(MODEL), booted=True
    )
    assert (death.reached, death.failed_by) == expected


def test_an_allocation_that_the_server_recovered_from_is_not_its_death():
    recovered = (
        traceback(MODEL, level="WARNING") + "[W102 Allocator.cpp:1] allocation failed: OOM\n"
    )
    death = crashes.classify_crash(recovered + traceback(LINEAR, error="KeyError: 3"), booted=True)
    assert death == Crash(crashes.OTHER_CRASH)


def test_the_final_cache_size_replaces_the_provisional_one_and_an_earlier_boots():
    earlier = (
        "non-default args: {'seed': 1}\nKV cache size: 5 tokens\nnon-default args: {'seed': 2}\n"
    )
    sizes = log_lines("Available KV cache memory: 61.3 GiB", "Extended KV cache to 42\x1b[0m")
    stats = log_stats.memory_stats(f"{earlier}{sizes} blocks (2.19 GiB).")
    assert (stats.cache_gib, stats.blocks, stats.cache_tokens) == (2.19, 42, None)
