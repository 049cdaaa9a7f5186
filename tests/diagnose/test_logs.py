import json
import textwrap

import pytest

from genesis_lab.diagnose.logs import digest
from tests.user_files import (
    BOOT,
    CRASH,
    OOM,
    START,
    findings_text,
    inspect_content,
    log_lines,
    traceback,
)

MEMORY_FIELDS = {
    "vllm_version": "0.19.2rc1.dev1+gabc",
    "outcome": "oom_at_runtime",
    "site": "attention",
    "kv_cache_tokens": 1234567,
    "available_kv_gib": 2.5,
    "weights_gib": 17.25,
    "tried_to_allocate_mib": 1536,
}
SERVED = log_lines('127.0.0.1:1 - "POST /v1/completions HTTP/1.1" 200 OK')
MANGLED = {
    "plain": lambda line: line,
    "coloured": lambda line: "\x1b[0;36m" + line.replace(") ", ")\x1b[0m ", 1),
    "service": lambda line: f"\x1b[36mllm-1  | \x1b[0m{line}",
    "service and time": lambda line: f"llm-1  | 2026-01-02T03:04:05.123456789Z {line}",
    "desktop": lambda line: f"2026-01-02 03:04:05.123 | {line}",
    "journal": lambda line: f"Jan  2 03:04:05 rig vllm[12]: {line}",
    "json": lambda line: json.dumps({"log": line + "\n"}, separators=",:"),
    "quoted": lambda line: f"> {line}",
    "wrapped": lambda line: textwrap.fill(line, 60, break_long_words=False, break_on_hyphens=False),
    "folded": lambda line: "\n".join(line[start : start + 64] for start in range(0, len(line), 64)),
    "beside another": lambda line: f"llm-1 | {line}\nui-1  | KeyError: of the other service",
}


def memory_fields(report):
    return {name: report[name] for name in MEMORY_FIELDS}


@pytest.mark.parametrize("mangling", MANGLED)
def test_a_crash_reads_the_same_however_it_was_copied(tmp_path, mangling):
    report = inspect_content(tmp_path, "\n".join(map(MANGLED[mangling], CRASH.splitlines())))
    assert (report["kind"], memory_fields(report)) == ("log", MEMORY_FIELDS)
    assert "Switch P38 on" in findings_text(report)
    assert "hunter2" not in json.dumps(report)


@pytest.mark.parametrize(
    ("log", "outcome", "site", "advice"),
    [
        (BOOT + SERVED, "ok", None, ""),
        (START, None, None, "stops before the server is up"),
        (START + "llm-1 exited with code 137\n", "other_crash", None, "lack of RAM"),
        (
            START + traceback("loader.py", function="load_model"),
            "oom_at_boot",
            "weights",
            "smaller",
        ),
        (BOOT + traceback("a.py", "ValueError: too long") + SERVED, "ok", None, "too long"),
        (
            START + traceback("a.py", "ImportError: b.so: undefined symbol: c", "load_model"),
            "other_crash",
            None,
            "another torch",
        ),
        (
            "ValueError: 3 GiB KV cache is\nneeded. The estimated maximum model\nlength is 4096.",
            "refused_at_boot",
            None,
            "--max-model-len 4096",
        ),
        (
            "ValueError: Free memory on device cuda:0 (18.0/24.0 GiB)\nis too little.",
            "refused_at_boot",
            None,
            "--gpu-memory-utilization 0.75",
        ),
        (
            f'  {OOM}\n\n  File "x/fla/ops/chunk.py",\n    line 3, in forward\n',
            "oom_at_runtime",
            "gdn",
            "PN59",
        ),
        (f"  b = empty_strided_cuda((s1, 34816), x)\n  {OOM}", "oom_at_runtime", "ffn", "PN12"),
        (f"  b = empty_strided_cuda((s1, 5120), x)\n  {OOM}", "oom_at_runtime", None, "Lower"),
        (
            "AssertionError: Workspace is locked, said\n'some_attn.py:1:decode'",
            "other_crash",
            "attention",
            "0.35.0",
        ),
    ],
    ids=lambda value: str(value)[-16:],
)
def test_each_ending_has_its_outcome_site_and_advice(tmp_path, log, outcome, site, advice):
    report = inspect_content(tmp_path, log)
    assert (report["outcome"], report["site"], report["restart_loop"]) == (outcome, site, False)
    assert advice in findings_text(report) if advice else not report["findings"]


def test_the_patches_are_read_from_the_logged_plan(tmp_path):
    rows = "genesis-lab plan 01, receipts in x", " id  name", " P38  tq-a  yes", " P61c  b-c  no"
    plan = log_lines(*rows).replace("a.py", "installer.py")
    assert inspect_content(tmp_path, BOOT + plan + log_lines("P1 is-other text"))["patches"] == [
        "P38",
        "P61c",
    ]


@pytest.mark.parametrize("mangling", ["plain", "coloured", "service and time", "json", "folded"])
def test_what_the_workers_logged_changes_the_advice(tmp_path, mangling):
    reason = "GDN prefill runs on flashinfer, not Triton"
    worker_lines = log_lines(
        f"genesis-lab: PN59 does not apply to the loaded model: {reason}.",
        "genesis-lab: GL1 applies to the layers of rank 0.",
        "genesis-lab: GL1 does not apply to the layers of rank 1: it has no table.",
    )
    log = BOOT + worker_lines + traceback("fla/ops/chunk.py")
    summary = inspect_content(tmp_path, "\n".join(map(MANGLED[mangling], log.splitlines())))
    assert summary["inapplicable_patches"] == {"PN59": reason}
    assert f"PN59 is on but does not apply: {reason}" in findings_text(summary)
    assert inspect_content(tmp_path, BOOT)["inapplicable_patches"] is None


def test_a_restart_loop_is_told_from_a_recovery(tmp_path):
    looping = inspect_content(tmp_path, CRASH * 5 + START)
    assert (memory_fields(looping), looping["starts"], looping["restart_loop"]) == (
        MEMORY_FIELDS,
        6,
        True,
    )
    recovered = inspect_content(tmp_path, CRASH + BOOT)
    assert (recovered["outcome"], recovered["restart_loop"]) == ("ok", False)
    assert "an earlier boot died. It ran out of GPU memory" in findings_text(recovered)


def test_the_original_patcher_failing_on_a_read_only_mount_over_and_over(tmp_path):
    lines = (
        "[Genesis] applied: P1/P2 two at once",
        "[Genesis] skipped: P3 already applied",
        "[Genesis] skipped: PN4 not asked for",
        "[Genesis] FAILED: P87 pad: Read-only file system: '/x/dist-packages/vllm/marlin.py'",
        "Genesis Results: 2 applied, 2 skipped, 1 failed",
        "conflict: P65 and P67 are both on",
        "P85 requires 'P84' too",
    )
    report = inspect_content(tmp_path, "".join(f"[INFO:genesis.x] {line}\n" for line in lines) * 3)
    assert (report["outcome"], report["starts"], report["restart_loop"]) == ("other_crash", 3, True)
    assert report["original_genesis"] == {
        "totals": {"applied": 2, "skipped": 2, "failed": 1},
        "applied": ["P1", "P2", "P3"],
        "skipped": ["PN4"],
        "failed": ["P87"],
        "conflicts": [["P65", "P67"]],
        "lacking": [["P85", "P84"]],
    }
    assert "marlin.py failed, because it is mounted read-only" in findings_text(report)


def test_a_long_log_is_cut_down_without_losing_its_middle(tmp_path, monkeypatch):
    monkeypatch.setattr(digest, "BLOCK_CHARS", 256)
    filler = SERVED * 1000
    death = CRASH.removeprefix(BOOT)
    text = filler + BOOT + filler + death + filler
    assert memory_fields(inspect_content(tmp_path, text)) == MEMORY_FIELDS
    assert len(digest.read_digest(tmp_path / "file.txt").text) < len(text) / 10
