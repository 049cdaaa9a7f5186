import csv
import html
import json
import shutil

import papermill
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from genesis_lab import notebook, shipped
from genesis_lab.errors import InputError
from genesis_lab.report import literal
from genesis_lab.report.release import files
from genesis_lab.studies import release
from scripts.recorded import DATA
from tests.made_up import made_up_run

MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])
NAME = "=1+1 <b>*x*</b> | $a^$ [l](u) `c`"


def saved(folder, **faults):
    keys = {"title": NAME, "arms": {"stock": {}, NAME: {"patches": "P77"}}, "workloads": "code"}
    run = made_up_run(keys, folder, **faults)
    folder.mkdir(parents=True)
    run.save()
    for number, trial in enumerate(run.trials):
        (folder / "trials" / f"{number:03}.json").write_text(json.dumps(vars(trial)))
    return folder


def test_papermill_writes_notes_in_which_names_stay_text(tmp_path):
    name, out = "@a, <i>(b)", tmp_path / "my notes"
    saved(tmp_path / "v1" / name)
    saved(tmp_path / "v2" / name, dead=[NAME])
    shutil.copytree(DATA / "cliff-27b-recommended", tmp_path / "v2" / "cliff")
    out.mkdir()
    (out / "notes.md").write_text("mine")
    parameters = {"runs": "v2", "previous": "v1", "out": out.name, "title": NAME}
    book = papermill.execute_notebook(
        shipped.NOTEBOOKS / "release.ipynb", None, parameters, cwd=tmp_path, progress_bar=False
    )
    shown = [o["data"] for cell in book.cells for o in cell.get("outputs", ()) if "data" in o]
    assert sum("image/png" in data for data in shown) == 2
    assert not any(tag in data.get("text/html", "") for data in shown for tag in ("<b>", "<i>"))

    notes = (out / "notes.md").read_text()
    page = MARKDOWN.render(notes)
    assert f"<h1>{html.escape(NAME)}</h1>" in page and f"<td>{html.escape(NAME)}</td>" in page
    assert not any(tag in page for tag in ("<b>", "<i>", "<em>", "<a ", "<code>"))
    assert "Regression in" in notes and "No earlier run has this name" in notes
    assert "262,000 tokens" in notes and "dummy weights" in notes and str(tmp_path) not in notes
    assert 'src="figures/a-i-b.png"' in page and (out / "figures/a-i-b.png").is_file()
    assert (out / "notes-1.md").read_text() == "mine"

    rows = list(csv.DictReader((out / "numbers.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["run"], row["subject"]) for row in rows[:2]] == [
        (f"'{name}", "stock"),
        (f"'{name}", f"'{NAME}"),
    ]
    assert rows[2]["value"] == "262000"


@given(st.text("\\`*_[]()<>|#$~&;!-+=.:1 aw/\n"))
def test_any_name_is_plain_text_in_markdown(name):
    tokens = MARKDOWN.parse(literal.escape_markdown(name))
    children = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in tokens} <= {"paragraph_open", "inline", "paragraph_close"}
    assert {child.type for child in children} <= {"text"}
    assert "".join(child.content for child in children) == literal.single_line(name).strip()


def test_runs_of_one_name_keep_their_own_figures_and_unlike_ones_are_not_compared(tmp_path):
    for place, name in (("a", "quickstart"), ("b", "tune-marlin"), ("old", "tune-marlin")):
        shutil.copytree(DATA / name, tmp_path / place / "run")
    first, second = release.chapters([tmp_path / "a", tmp_path / "b"], [tmp_path / "old"])
    assert first.stem != second.stem
    assert first.since[0].startswith("Not compared") and second.since[0].startswith("No regression")
    assert "3.02" in files.numbers([first])


def test_a_folder_without_runs(tmp_path):
    with pytest.raises(InputError, match="is no run folder, and holds none"):
        notebook.release(f"{DATA / 'quickstart'}, {tmp_path}", tmp_path / "out")
    assert not (tmp_path / "out").exists()
