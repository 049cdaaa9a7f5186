import csv
import html
import json
import re
import shutil

import papermill
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from genesis_lab import notebook, shipped
from genesis_lab.cli.compare import print_comparison
from genesis_lab.errors import InputError
from genesis_lab.report import literal
from genesis_lab.studies.frames import load_frames
from scripts.recorded import DATA, ROOT
from tests.made_up import made_up_run

MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])
NAME = "=1+1 <b>*x*</b> | $a^$ [l](u) `c`"


def save_run(folder, rounds=3, **faults):
    keys = {"title": NAME, "arms": {"stock": {}, NAME: {"patches": "P77"}}, "workloads": "code"}
    run = made_up_run(keys | {"rounds": rounds}, folder, **faults)
    folder.mkdir(parents=True)
    run.save()
    for number, trial in enumerate(run.trials):
        (folder / "trials" / f"{number:03}.json").write_text(json.dumps(vars(trial)))
    return folder


def execute_notebook(parameters, cwd):
    """Returns the notebook's code cells. None of them may warn."""
    book = papermill.execute_notebook(
        shipped.NOTEBOOKS / "release.ipynb", None, parameters, cwd=cwd, progress_bar=False
    )
    cells = [cell for cell in book.cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert [output for output in outputs if output.get("name") == "stderr"] == []
    return cells


def displayed(cells):
    return [output["data"] for cell in cells for output in cell.outputs if "data" in output]


def read_files(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_papermill_writes_notes_in_which_names_stay_text(tmp_path):
    name = "@a, <i>(b)"
    out = tmp_path / "my notes"
    save_run(tmp_path / "v1" / name)
    save_run(tmp_path / "v2" / name, dead=[NAME])
    shutil.copytree(DATA / "cliff-27b-recommended", tmp_path / "v2" / "cliff")
    out.mkdir()
    (out / "notes.md").write_text("mine")
    parameters = {"runs": "v2", "previous": "v1", "out": out.name, "title": NAME}
    cells = execute_notebook(parameters, tmp_path)
    report_cells = [cell for cell in cells if "own-analysis" not in cell.metadata["tags"]]
    assert sum("image/png" in data for data in displayed(report_cells)) == 2
    shown = displayed(cells)
    assert not any(tag in data.get("text/html", "") for data in shown for tag in ("<b>", "<i>"))

    notes = (out / "notes.md").read_text()
    page = MARKDOWN.render(notes)
    assert f"<h1>{html.escape(NAME)}</h1>" in page and f"<td>{html.escape(NAME)}</td>" in page
    assert not any(tag in page for tag in ("<b>", "<i>", "<em>", "<a ", "<code>"))
    assert "Regression in" in notes and "Not compared (cliff): the previous run is of" in notes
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
    out = tmp_path / "out"
    release = notebook.release([tmp_path / "a", tmp_path / "b"], out, previous=tmp_path / "old")
    assert len({path.read_bytes() for path in out.glob("figures/*.png")}) == 2
    assert list(release.figures()) == ["a/run", "b/run"]
    assert "Not compared (a/run)" in release.changes().text
    assert "No regression" in release.overview().text.splitlines()[3]
    assert "3.224889" in (out / "numbers.csv").read_text()


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(InputError, match="is no run folder, and holds none"):
        notebook.release(f"{DATA / 'quickstart'}, {tmp_path}", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_each_export_keeps_its_own_figures_and_edits(tmp_path):
    out = tmp_path / "out"
    notebook.release(save_run(tmp_path / "v1" / "run"), out)
    first = read_files(out)
    notebook.release(tmp_path / "v1", out)
    assert read_files(out) == first

    edit = b"caf\xe9\r\n![](https://example.org/figures/run.png) ![](figures/Mine.jpg) "
    (out / "notes.md").write_bytes(first["notes.md"] + edit + b'<img src="./figures/run.svg">')
    (out / "figures" / "Mine.jpg").write_bytes(b"mine")
    release = notebook.release(save_run(tmp_path / "v2" / "run", speeds={NAME: 20.0}), out)
    assert "kept as notes-1.md" in release.notes().text
    second = read_files(out)
    relinked = first["notes.md"].replace(b"(figures/", b"(figures-1/")
    assert second["notes-1.md"] == relinked + edit + b'<img src="figures-1/run.svg">'
    assert second["numbers-1.csv"] == first["numbers.csv"] != second["numbers.csv"]
    for name in ("run.png", "run.svg"):
        assert second[f"figures-1/{name}"] == first[f"figures/{name}"] != second[f"figures/{name}"]
    assert b"(figures/run.png)" in second["notes.md"] and second["figures/Mine.jpg"] == b"mine"

    # This export leaves figures/run.png alone, but the one after it may not.
    notebook.release(save_run(tmp_path / "v3" / "other"), out)
    third = read_files(out)
    assert b"(figures-2/run.png)" in third["notes-2.md"]
    assert third["figures-2/run.png"] == second["figures/run.png"]
    assert third["notes-1.md"] == second["notes-1.md"]


def test_an_edited_figure_is_kept_under_a_number_that_is_free(tmp_path):
    notebook.release("quickstart", tmp_path)
    (tmp_path / "figures" / "quickstart.svg").write_text("edited")
    (tmp_path / "numbers-1.csv").write_text("older")
    notebook.release("quickstart", tmp_path)
    assert (tmp_path / "figures-2" / "quickstart.svg").read_text() == "edited"
    assert "(figures-2/quickstart.png)" in (tmp_path / "notes-2.md").read_text()
    assert (tmp_path / "numbers-1.csv").read_text() == "older"


def test_an_export_that_cannot_be_written_changes_nothing(tmp_path):
    (tmp_path / "figures").write_text("a file")
    with pytest.raises(InputError, match="cannot write to"):
        notebook.release("quickstart", tmp_path)
    assert read_files(tmp_path) == {"figures": b"a file"}


def test_the_only_previous_run_is_compared_with_every_run(tmp_path):
    previous = save_run(tmp_path / "old")
    slower = save_run(tmp_path / "slower", speeds={NAME: 5.0})
    same = save_run(tmp_path / "same")
    release = notebook.release([slower, same, "cliff-27b", "tune-marlin"], previous=previous)
    changes = release.frames["changes"]
    assert set(changes["run"]) == {"slower", "same"} and set(changes["previous"]) == {"old"}
    regressions = changes[changes["verdict"] == "regression"]
    assert list(regressions["run"]) == ["slower"]
    assert list(regressions["ratio"]) == pytest.approx([0.5], abs=0.01)
    for block in (release.changes(), release.notes()):
        assert block.text.count("Not compared") == 1
        assert "(cliff-27b and tune-marlin): the previous run is of another study" in block.text


def test_several_previous_runs_pair_by_name_and_the_rest_are_named_once(tmp_path):
    for name in ("v1/a", "v1/gone", "v2/a", "v2/b", "v2/c"):
        save_run(tmp_path / name)
    release = notebook.release(tmp_path / "v2", previous=tmp_path / "v1")
    assert set(release.frames["changes"]["run"]) == {"a"}
    for block in (release.changes(), release.notes()):
        assert block.text.count("no previous run has the same name") == 1
        assert "Not compared (b and c)" in block.text
    with pytest.raises(InputError, match="two of the previous runs have the same name"):
        notebook.release(tmp_path / "v2", previous=[tmp_path / "v1", tmp_path / "v2"])


def test_frames_hold_every_run_and_the_numbers():
    names = ["quickstart", "cliff-27b-recommended", "tune-attention"]
    frames = notebook.release().frames
    for name, frame in load_frames(names).items():
        assert frames[name].equals(frame)
    assert list(frames["numbers"]["run"].unique()) == names
    assert frames["numbers"]["value"].max() == 262_000
    assert frames["changes"].empty and "ratio" in frames["changes"]


def test_each_picture_gives_its_figure(tmp_path):
    release = notebook.release(["quickstart", save_run(tmp_path / "dead", dead=["stock", NAME])])
    figure = release.figures()["quickstart"].figure
    assert isinstance(figure, Figure)
    figure.suptitle("Mine")
    assert release.figures()["quickstart"].caption == "Mine"
    assert figure.get_supxlabel().count("not measured here") == 1
    with pytest.raises(KeyError, match="quickstart"):
        release.figures()["quikstart"]


def test_every_result_names_its_runs_and_paths_start_above_notebooks(tmp_path, monkeypatch):
    shutil.copytree(DATA / "quickstart", tmp_path / "runs" / "mine")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    release = notebook.release("runs/mine, tune-marlin", "notes", previous="quickstart")
    origin = r"folder \S*runs/mine. A recording .* data/tune-marlin. Previous: .* data/quickstart"
    for result in (release.overview(), release.changes(), release.notes(), release.frames, release):
        assert re.search(origin, repr(result))
    assert release.figures()["mine"].origin.endswith("runs/mine")
    assert release.figures()["tune-marlin"].origin.startswith("A recording")
    notes = (tmp_path / "notes" / "notes.md").read_text()
    assert notes.count("This run is a recording") == 1
    assert "The previous run is the shipped recording quickstart." in notes


@pytest.mark.parametrize("runs", ["tune-marlin", "unfinished", "$a^$"])
def test_the_own_analysis_runs_on_any_release(runs, tmp_path):
    save_run(tmp_path / "unfinished" / "one boot", rounds=1)
    save_run(tmp_path / "unfinished" / "no result", dead=["stock", NAME])
    save_run(tmp_path / "$a^$")
    execute_notebook({"runs": runs}, tmp_path)


def test_the_manual_shows_the_real_output(capsys):
    print_comparison(DATA / "tune-attention", DATA / "tune-attention-again", 0.02, False)
    runs = "quickstart,tune-attention-again"
    release = notebook.release(runs, previous="tune-attention", title="Version 2")
    findings = release.notes().text.partition("\n## ")[0].partition("\n")[2]
    page = (ROOT / "docs" / "release.md").read_text()
    for output in (capsys.readouterr().out, findings):
        assert " ".join(output.split()) in " ".join(page.split())
