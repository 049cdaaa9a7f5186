"""The manual's worked examples show what `genesis-lab run` prints."""

import shutil

import pytest

from genesis_lab.cli.run import run_experiment
from genesis_lab.report import html_report
from scripts import doc_numbers, recorded
from scripts.doc_numbers.command_output import printed_summary, refresh_examples

PAGE = "Run it:\n\n<!-- output of: quickstart -->\n```text\n{}```\n\n```sh\nmake demo\n```\n"


@pytest.mark.parametrize("name", ["quickstart", "cliff-27b"])
def test_an_example_is_what_the_command_prints(name, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(html_report, "write", lambda notebook, folder, title: "report.html")
    folder = shutil.copytree(recorded.DATA / name, tmp_path / "run")
    assert run_experiment(name, folder, {}, dry_run=False) == 0
    assert f"\n{printed_summary(name)}\nReport: report.html\n" in capsys.readouterr().out


@pytest.mark.parametrize("stale", ["", "Old headline.\n\n- Old sentence.\n"])
def test_only_the_marked_block_is_replaced(stale):
    current = PAGE.format(printed_summary("quickstart"))
    assert refresh_examples(PAGE.format(stale) * 2, "page.md") == current * 2
    assert refresh_examples(current, "page.md") == current


@pytest.mark.parametrize(
    "text",
    [
        "<!-- output of: quickstart -->\nNo block.\n\n```\nlater\n```\n",
        "<!-- output of: quickstart -->\n```\nNever closed.\n",
        "<!-- output of: quickstart -->\n```\nNever closed.\n\n```sh\nmake demo\n```\n",
        "<!-- output of quickstart -->\n```\n```\n",
        "  <!-- output of: quickstart -->\n  ```\n  ```\n",
    ],
)
def test_a_malformed_example_is_an_error(text):
    with pytest.raises(LookupError, match=r"page\.md: .* fenced block"):
        refresh_examples(text, "page.md")


def test_an_unknown_run_is_an_error():
    with pytest.raises(LookupError, match=r"page\.md shows the output of quikstart"):
        refresh_examples("<!-- output of: quikstart -->\n```\n```\n", "page.md")


def test_every_page_is_searched_for_examples(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    files = [tmp_path / "README.md", tmp_path / "docs" / "new-page.md"]
    for file in files:
        file.write_text(PAGE.format(""))
    monkeypatch.setattr(recorded, "ROOT", tmp_path)
    monkeypatch.setattr(doc_numbers, "SOURCES", ())
    assert doc_numbers.pages() == dict.fromkeys(files, PAGE.format(printed_summary("quickstart")))
