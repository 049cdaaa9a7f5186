"""The tables and paragraphs of `optimize.ipynb`."""

import html
import statistics

import pandas as pd

from genesis_lab.report import blocks
from genesis_lab.report.blocks import Block
from genesis_lab.server import options
from genesis_lab.studies.optimize.outcomes import workload_speed
from genesis_lab.studies.optimize.report import findings, words
from genesis_lab.studies.optimize.report.results import (
    Results,
    decode_speed,
    first_token_seconds,
)


def setup(results: Results) -> Block:
    run = results.run
    own = run.experiment.yours
    variables = [f"{name}={text}" for name, text in own.variables.items()]
    choices = pd.DataFrame(words.offered_levels(run).items(), columns=["choice", "levels"])
    return (
        blocks.paragraph(findings.method(results))
        + blocks.paragraph(words.needs_sentence(run))
        + blocks.paragraph(f"Timed on: {words.workload_names(run)}. Your config:")
        + blocks.command_line(
            [*variables, "vllm", "serve", own.model, *options.to_flags(own.engine)]
        )
        + blocks.table(choices)
    )


def answer(results: Results) -> Block:
    return blocks.answer(findings.headline(results), findings.sentences(results))


def to_paste(results: Results) -> Block:
    text = "\n".join(findings.lines_to_paste(results))
    return Block(text, f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre>')


def confirmation(results: Results) -> Block:
    rows = []
    for index, workload in enumerate(results.run.journal.workloads):
        gains = results.workload_gains(index, workload_speed)
        for config in sorted(results.contenders, key=any):
            timed = [
                boot["workloads"][index] for other, boot in results.rounds() if other == config
            ]
            if not timed:
                continue
            decode_speeds = list(filter(None, map(decode_speed, timed)))
            rows.append(
                {
                    "workload": workload.name,
                    "config": results.run.name_of(config),
                    "boots": len(timed),
                    "output tok/s": f"{statistics.geometric_mean(map(workload_speed, timed)):,.1f}",
                    "over yours": findings.gain_text(gains[config]) if config in gains else "-",
                    "decode tok/s": f"{statistics.mean(decode_speeds):,.1f}"
                    if decode_speeds
                    else "-",
                    "TTFT, s": f"{statistics.mean(map(first_token_seconds, timed)):.2f}",
                }
            )
    return blocks.table(pd.DataFrame(rows), "No config has been through its rounds.")


def checks(results: Results) -> Block:
    rows = [
        (found.name, check.name, check.result, words.shortened(check.detail))
        for config, found in results.configs.items()
        for check in results.checks_of(config)
    ]
    table = pd.DataFrame(rows, columns=["config", "check", "result", "detail"])
    return blocks.table(table, "Nothing has been checked yet.")


def tried(results: Results) -> Block:
    rows = [
        {
            "config": found.name,
            "role": found.role,
            "changes": words.changed_choices(results.run, config),
            "boots": found.boots,
            "output tok/s": f"{found.speed:,.1f}" if found.speed else "-",
            "KV cache, tokens": f"{found.cache_tokens:,}" if found.cache_tokens else "-",
            "perplexity": f"{found.quick_increase.value:+.2%}" if found.quick_increase else "-",
            "fault": found.fault.kind if found.fault else "-",
        }
        for config, found in results.configs.items()
    ]
    return blocks.table(pd.DataFrame(rows), "Nothing has been tried yet.")
