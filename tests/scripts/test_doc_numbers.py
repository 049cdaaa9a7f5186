"""No measurement is typed by hand into the README or the results."""

import re

import pytest

from scripts import doc_numbers, recorded
from scripts.doc_numbers import formatting
from scripts.doc_numbers.command_output import EXAMPLE
from scripts.doc_numbers.passages import README, RESULTS, locate

# A decimal, a count out of a total, or a number with a unit.
MEASUREMENT = re.compile(
    r"(?<![\w.])\d[\d,]*(\.\d|\sof\s\d|%|x\b|\s(s|ms|µs|minutes|[MG]i?B|tok/s|times|nats)\b)"
)
# Versions, and what was set rather than measured.
NOT_MEASURED = re.compile(
    r"SM 8.6, 8.9 and 12.0|(vLLM|torch|Triton|SM) \d[\d.]*|Python 3.11 or 3.12|127.0.0.1"
    r"|24 GB|95% interval|temperature 0.7|about 10 minutes on two cores"
    r"|1% noise|2% drift|3%\s+gain|5% (effects|interaction)"
)


def typed_measurements(text, passages):
    """Returns the lines that hold a measurement outside all of the passages."""
    spans = [locate(text, passage).span() for passage in passages]
    spans += [match.span() for match in NOT_MEASURED.finditer(text)]
    spans += [match.span() for match in EXAMPLE.finditer(text)]
    return [
        text.splitlines()[text.count("\n", 0, match.start())]
        for match in MEASUREMENT.finditer(text)
        if not any(start <= match.start() < end for start, end in spans)
    ]


@pytest.fixture(scope="module")
def passages():
    return list(doc_numbers.all_passages())


@pytest.mark.parametrize("page", [README, RESULTS])
def test_every_measurement_is_generated(page, passages):
    text = (recorded.ROOT / page).read_text(encoding="utf-8")
    generated = [passage for passage in passages if passage.page == page]
    assert typed_measurements(text, generated) == [], "add a passage to scripts/doc_numbers"


@pytest.mark.parametrize("line", ["It took 5 s.", "A gain of 7%.", "1.2 as fast.", "3 of 4 pass."])
def test_a_typed_measurement_is_found(line):
    assert typed_measurements(f"On vLLM 0.35.0:\n{line}\n", []) == [line]


def test_the_docs_show_every_figure_and_no_other():
    pages = [recorded.ROOT / README, *(recorded.ROOT / "docs").glob("*.md")]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    shown = set(re.findall(r"\]\((?:\.\./)?figures/([\w-]+)\.png\)", text))
    assert shown == {file.stem for file in (recorded.ROOT / "figures").iterdir()}


def test_numbers_are_written_as_the_docs_write_them():
    assert [formatting.significant(x) for x in (1.88, 22.4, 133506.2)] == ["1.9", "22", "133,506"]
    assert formatting.scientific(0.00271) == "2.7e-3"
    assert [formatting.in_thousands(tokens) for tokens in (512, 131072)] == ["512", "131K"]
    assert formatting.min_to_max([1.5, 0.271, 1]) == "0.27 to 1.50"
