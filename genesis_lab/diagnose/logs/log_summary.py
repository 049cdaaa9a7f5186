"""What a server's log says: how it ended, its memory figures, and what to try."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from genesis_lab.deployments.file_formats import LOG_SIGNATURE
from genesis_lab.diagnose.logs import (
    log_advice,
    log_boots,
    log_digest,
    log_patches,
    log_text,
    original_log,
)
from genesis_lab.diagnose.logs.log_boots import OK, Boot
from genesis_lab.errors import InputError
from genesis_lab.findings import VLLM_VERSION, Finding, sorted_findings
from genesis_lab.server import deaths, log_figures

LAST_BOOTS = 4
_VERSION = re.compile(
    r"(?:API server version|█ +version|^INFO +version|LLM engine \(v|vLLM version:?) ?"
    r"(\d+\.\d+\.\d+(?:[\w.+]*\w)?)",
    re.MULTILINE,
)
_ALLOCATION = re.compile(r"Tried to allocate (\d{1,12}(?:\.\d+)?) (bytes|[KMG]iB)")
_MIB = {"bytes": 2**-20, "KiB": 2**-10, "MiB": 1, "GiB": 2**10}


def _columns(boot: Boot) -> dict[str, Any]:
    figures = log_figures.memory_stats(boot.text)
    allocation = _ALLOCATION.search(boot.error or "")
    # A cache of a size given by hand says nothing of what was available.
    is_by_hand = "memory for KV Cache as specified" in boot.text
    return {
        "site": boot.death and boot.death.site,
        "kv_cache_tokens": figures.cache_tokens,
        "available_kv_gib": None if is_by_hand else figures.cache_gib,
        "weights_gib": figures.weights_gib,
        "tried_to_allocate_mib": allocation and float(allocation[1]) * _MIB[allocation[2]],
        "error": boot.error if boot.death else None,
    }


def _findings(boots: list[Boot], told: Boot, starts: int, is_loop: bool) -> Iterator[Finding]:
    if told.death:
        yield log_advice.of_a_death(told, told.death)
    elif dead := [(boot, boot.death) for boot in boots if boot.death]:
        _, message, advice = log_advice.of_a_death(*dead[-1])
        yield Finding("warning", f"It is up, but an earlier boot died. {message}", advice)
    if told.error and not told.death:
        yield Finding("warning", f"A request failed, and the server went on: {told.error[:300]}")
    if is_loop:
        yield Finding(
            "error",
            f"It is in a restart loop: it started {starts:,} times.",
            'Stop the container, and set `restart: "no"` until it stays up.',
        )


def inspect(path: Path) -> dict[str, Any]:
    digest = log_digest.of(path)
    text = log_text.cleaned(digest.text)
    if not LOG_SIGNATURE.search(text) and not re.search(r"^\w[\w.]*Error: ", text, re.MULTILINE):
        raise InputError(
            "it is not a vLLM log, a compose file, a launch script, benchmark output, "
            "a table of results or a model's config.json."
        )
    boots, original = log_boots.boots(text, LAST_BOOTS), original_log.summary(text)
    # A log that was saved during a restart ends with half a boot.
    told = next((boot for boot in reversed(boots) if boot.outcome), boots[-1])
    outcome, starts = told.outcome, max(digest.counts[log_digest.BOOT_MARK], len(boots))
    is_loop = outcome != OK and (sum(bool(boot.death) for boot in boots) > 1 or starts > 2)
    if not outcome and original_log.has_failed(original):
        outcome = deaths.OTHER_CRASH
        if not digest.counts[log_digest.BOOT_MARK]:
            # vLLM never started, so each summary is from a start of the container.
            starts = max(digest.counts[log_digest.GENESIS_MARK], 1)
            is_loop = starts > 1
    version = next(reversed(_VERSION.findall(text)), None)

    findings = [*_findings(boots, told, starts, is_loop), *log_advice.of_other_lines(text)]
    findings += original_log.findings(original) if original else []
    if not outcome:
        message = "The log stops before the server is up, and names no error."
        findings.append(Finding("warning", message, "Save all of it: docker logs NAME >log 2>&1"))
    if version and version != VLLM_VERSION and outcome != OK:
        message = f"This is vLLM {version}, and genesis-lab's patches need {VLLM_VERSION}."
        findings.append(Finding("note", message))
    _, patches = log_figures.logged_options(told.text) or ({}, [])
    return {
        "kind": "log",
        "file": path.name,
        "vllm_version": version,
        "outcome": outcome,
        **_columns(told),
        "starts": starts,
        "restart_loop": is_loop,
        "patches": patches,
        "inapplicable_patches": log_patches.inapplicable(told.text) or None,
        "original_genesis": original,
        "findings": sorted_findings(findings),
    }
