"""A reader gets each picture as a Matplotlib figure, or draws it into axes of their own."""

import shutil

import pytest
from matplotlib.figure import Figure

from genesis_lab import notebook, shipped
from genesis_lab.errors import InputError
from tests.made_up import TURBOQUANT, made_up_run, sections_of

SWEEP = {
    "engine": TURBOQUANT,
    "workloads": "prose",
    "sweep": {
        "kv_cache_dtype": ["auto", "fp8"],
        "speculative_config.num_speculative_tokens": [2, 3, 4],
    },
}


def arm(cache, drafts):
    return f"kv_cache_dtype={cache}, num_speculative_tokens={drafts}"


def lines(ax):
    return {
        bars.get_label(): dict(
            zip(bars[0].get_xdata(), map(round, bars[0].get_ydata()), strict=True)
        )
        for bars in ax.containers
    }


def test_a_sweep_draws_speed_against_the_level_without_wrong_output():
    speeds = {arm("fp8", 2): 20, arm("fp8", 3): 30, arm("fp8", 4): 99}
    run = sections_of(made_up_run(SWEEP, speeds=speeds, wrong=[arm("fp8", 4)]))
    picture = run.sweep()
    assert lines(picture.figure.axes[0]) == {
        "kv_cache_dtype=auto": {2: 10, 3: 10, 4: 10},
        "kv_cache_dtype=fp8": {2: 20, 3: 30},
    }
    assert f"the fastest measured is {arm('fp8', 3)}" in picture.caption
    assert "Left out, for wrong output" in picture.figure.get_supxlabel().replace("\n", " ")

    by_cache = run.sweep("kv_cache_dtype").figure.axes[0]
    assert [label.get_text() for label in by_cache.get_xticklabels()] == ["auto", "fp8"]
    levels = run.frames["levels"].dropna(subset="value")
    assert levels.set_index("arm").loc[arm("fp8", 3), "value"] == 3
    with pytest.raises(InputError, match="unknown factor 'drafts'"):
        run.sweep("drafts")


def test_a_retitled_figure_is_what_the_picture_shows_and_saves(tmp_path):
    picture = notebook.ablation().figure()
    before = picture.png
    picture.figure.suptitle("Mine")
    picture.figure.savefig(tmp_path / "mine.svg")
    assert isinstance(picture.figure, Figure) and picture.png != before
    assert "Mine" in repr(picture) and "Mine" in (tmp_path / "mine.svg").read_text()


@pytest.mark.parametrize(
    ("recording", "method"), [("turboquant-27b", "figure"), ("cache-quality", "quality")]
)
def test_in_the_readers_axes_a_picture_keeps_its_caveats_and_saves_nothing(
    recording, method, tmp_path
):
    run = notebook.ablation(out=shutil.copytree(shipped.DATA / recording, tmp_path / "run"))
    shutil.rmtree(tmp_path / "run" / "figures", ignore_errors=True)
    figure = Figure()
    ax, other_ax = figure.subplots(2)
    assert getattr(run, method)(ax=ax).figure is figure
    assert ax.lines and not other_ax.lines and not figure.get_suptitle()
    assert any(text.get_text().startswith("Rests on") for text in ax.texts)
    assert not (tmp_path / "run" / "figures").exists()
