"""From the benchmarks of the parser, of P82, of the plugin and of reading logs."""

from collections.abc import Iterator

import pandas as pd

from scripts import recorded
from scripts.doc_numbers.passages import Passage, Sentence, Table

_PARSERS = {"stock": "Stock", "P61c": "P61c", "P15": "P61c and P15"}
_CASE_SETS = {
    "cases": "Mentioned tags, broken markup, Python values",
    "controls": "Ordinary replies",
    "worse-than-stock": "Stray fences and backticks, examples in files, the string `none`",
    "repairs": "JSON bodies, raw newlines in JSON, `5.0` for an integer",
}


def _case_sets() -> Table:
    arms = [
        {"cases": {"right": row.right, "cases": row.cases}} | row.other_sets
        for row in recorded.benchmark("parser-cases")[0].itertuples()
    ]
    rows = (
        (title, *(f"{arm[name]['right']} of {arm[name]['cases']}" for arm in arms))
        for name, title in _CASE_SETS.items()
    )
    return Table("| Replies | Stock", rows, "docs/requests.md")


def passages() -> Iterator[Passage]:
    yield Table(
        "| Parser | Cases right",
        (
            (_PARSERS[row.arm], f"{row.right} of {row.cases}", f"{row.us_a_token:.0f}")
            for row in recorded.benchmark("parser-cases")[0].itertuples()
        ),
    )
    yield _case_sets()
    results, record = recorded.benchmark("acceptance-bias")
    yield Sentence(f"verifier on {record['positions']:,} positions")
    yield Table(
        "| P82's threshold",
        (
            (
                "Off" if pd.isna(row.threshold) else row.threshold,
                f"{row.kept:.1%}",
                f"{row.distance:.3f} ± {row.standard_error:.3f}",
            )
            for row in results.itertuples()
        ),
    )
    times = recorded.benchmark("plugin-cost")[0]
    added = (times["with"] - times["without"]).median()
    yield Sentence(f"the plugin adds {added * 1000:.0f} ms to")
    logs = recorded.benchmark("large-log")[0]
    yield Sentence(
        f"took {logs.seconds.min():.1f} to {logs.seconds.max():.1f} s and at most "
        f"{logs.peak_mib.max()} MiB",
        "docs/your-files.md",
    )
