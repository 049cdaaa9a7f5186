"""Keeps the manual's worked examples equal to what `genesis-lab run` prints for a recorded run.

An example is a fenced block under the line `<!-- output of: NAME -->`, where NAME is in `data/`.
"""

import functools
import re

from genesis_lab.cli import terminal
from genesis_lab.errors import InputError
from genesis_lab.report.literal import single_line
from genesis_lab.studies import registry
from scripts import recorded

_MARKER = re.compile(r"^ *<!-- *output of\b.*", re.MULTILINE)
EXAMPLE = re.compile(
    r"^(?P<opening><!-- output of: (?P<name>\S+) -->\n+```\w*\n)(?:(?!```).*\n)*(?=```$)",
    re.MULTILINE,
)


@functools.cache
def printed_summary(name: str) -> str:
    """Returns the headline and the sentences that `genesis-lab run` prints for `data/NAME`."""
    run = registry.open_run(recorded.DATA / name)
    summary = registry.study_of(run).summarise(run)
    lines = [f"{summary.headline}.", ""]
    for sentence in summary.sentences:
        lines += terminal.wrap(single_line(sentence), "- ")
    return "\n".join(lines).rstrip() + "\n"


def refresh_examples(text: str, page: str) -> str:
    """Returns the page's text with each example brought up to date. `page` names it in errors."""
    for marker in _MARKER.finditer(text):
        if not EXAMPLE.match(text, marker.start()):
            raise LookupError(
                f"{page}: {marker[0].strip()!r} must read `<!-- output of: NAME -->`, start its "
                "line, and be followed by a fenced block."
            )

    def refresh(example: re.Match[str]) -> str:
        try:
            return example["opening"] + printed_summary(example["name"])
        except InputError as error:
            raise LookupError(f"{page} shows the output of {example['name']}: {error}") from None

    return EXAMPLE.sub(refresh, text)
