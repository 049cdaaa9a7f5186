import re

import pytest

from genesis_lab.report import blocks, style
from genesis_lab.studies.ablation import decisions
from genesis_lab.studies.ablation.report import findings, forest, page
from tests.made_up import TURBOQUANT, made_up_run

THREE_ARMS = {"engine": TURBOQUANT, "patches": "P65,P67"}

ONE_ROUND = {"patches": "P77", "rounds": 1}


def verdicts(run):
    return decisions.verdicts(run).groupby("arm")["verdict"].agg(set).to_dict()


def said(run):
    return " ".join(findings.sentences(run))


def test_a_gain_with_right_output():
    run = made_up_run(THREE_ARMS, speeds={"P67": 20, "P65": 5})
    assert verdicts(run) == {"stock": {"baseline"}, "P65": {"slower"}, "P67": {"faster"}}
    assert findings.headline(run).startswith("P67 decodes at 2.00x the speed of stock")


@pytest.mark.parametrize("wrong", ["P67", ("P67", "code")])
def test_a_fast_arm_with_wrong_output_gets_no_ratio(wrong):
    run = made_up_run(THREE_ARMS, speeds={"P67": 20}, wrong=[wrong])
    assert verdicts(run)["P67"] == {"wrong output"}
    assert decisions.verdicts(run).query("arm == 'P67'")["ratio"].isna().all()
    assert findings.headline(run).startswith("Output is wrong with P67")


@pytest.mark.parametrize(
    ("keys", "offer"),
    [
        (THREE_ARMS, "set `baseline` to 'P65'"),
        ({"engine": TURBOQUANT, "patches": "P67"}, "add P65 to `patches`"),
        ({"patches": "P67"}, "P65, the usual correct baseline, does not help here"),
    ],
)
def test_a_wrong_baseline_gives_no_verdicts_and_offers_p65(keys, offer):
    run = made_up_run(keys, speeds={"P67": 20}, wrong=["stock"])
    assert verdicts(run)["P67"] == {"baseline is wrong"}
    assert "The baseline, stock, fails the output check" in said(run) and offer in said(run)


def test_p65_as_the_baseline_restores_the_verdicts():
    run = made_up_run(THREE_ARMS | {"baseline": "p65"}, speeds={"P67": 20}, wrong=["stock"])
    assert verdicts(run) == {"stock": {"wrong output"}, "P65": {"baseline"}, "P67": {"faster"}}


def test_a_patch_that_never_ran_is_not_called_equivalent():
    run = made_up_run({"patches": "P40,P77"}, idle=["P40"])
    assert verdicts(run)["P40"] == {"never engaged"}
    assert verdicts(run)["P77"] == {"equivalent"}
    assert "never engaged on code and prose: it applies when the cache is TurboQuant" in said(run)


def test_a_dead_reference_withholds_the_verdicts():
    run = made_up_run(THREE_ARMS, speeds={"P67": 20}, dead=["reference"])
    assert verdicts(run)["P67"] == {"not scored yet"}
    assert "failed in 1 of its boots: ValueError: no room" in said(run)


def test_what_was_not_real_is_said_and_shown_on_the_figure():
    keys = THREE_ARMS | {"dummy_weights": True, "synthetic_acceptance": 3.2, "card_gib": 23.3}
    run = made_up_run(keys, speeds={"P67": 20})
    assert verdicts(run)["P67"] == {"faster"}
    assert said(run).count("Output not checked: dummy weights") == 3
    footer = forest.draw(run).get_supxlabel().replace("\n", " ")
    for caveat in ("dummy weights", "synthetic acceptance of 3.2", "23.3 GiB", "not checked"):
        assert caveat in footer


@pytest.mark.parametrize(
    ("keys", "faults", "trials", "headline"),
    [
        ({}, {}, None, "Only stock was measured"),
        ({"patches": "P77", "rounds": 1}, {}, None, "Undecided"),
        ({"patches": "P77"}, {}, None, "Every arm decodes as fast as stock"),
        ({"patches": "P77"}, {"dead": ["stock"]}, None, "The baseline, stock, cannot boot"),
        (ONE_ROUND, {"dead": ["stock"]}, None, "No speed verdict: no baseline"),
        (ONE_ROUND, {"dead": ["stock", "P77"]}, None, "No speed verdict: no boot"),
        ({"patches": "P77"}, {}, 0, "No speed verdict: no boot"),
        ({"patches": "P77"}, {}, 3, "No speed verdict: not scored yet"),
    ],
)
def test_every_state_of_a_run_has_a_whole_report(keys, faults, trials, headline, tmp_path):
    run = made_up_run(keys, **faults)
    run.trials = run.trials[:trials]
    assert findings.headline(run).startswith(headline)
    assert ("not finished" in said(run)) == (trials is not None)
    for part in (page.setup, page.answer, page.speed, page.output, page.receipts, page.failures):
        assert not re.search(r"\bnan\b", repr(part(run)), re.IGNORECASE)
    style.save(forest.draw(run), tmp_path / "figure")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["figure.png", "figure.svg"]


def test_a_users_text_stays_text(tmp_path):
    name = r"<script>x</script> $\nope{$"
    run = made_up_run({"title": name, "arms": {name: {}, "b": {}}}, speeds={"b": 20})
    for part in (page.setup, page.answer, page.speed, page.output):
        assert "<script>" not in part(run)._repr_html_()
        assert name in repr(part(run))
    style.save(forest.draw(run), tmp_path / "figure")
    assert "<script>" not in (tmp_path / "figure.svg").read_text()


def test_backticks_mark_a_name_in_a_hint_and_nothing_in_a_users_text():
    assert "<code>&lt;out&gt;</code>" in blocks.hint("Set `<out>`.")._repr_html_()
    assert "`id`" in blocks.paragraph("arm `id`")._repr_html_()


def test_one_boot_is_not_called_noise():
    run = made_up_run(ONE_ROUND, speeds={"P77": 80})
    assert findings.headline(run).endswith("One boot cannot decide: add rounds")


def test_without_a_boot_the_receipts_do_not_say_that_no_patch_was_installed():
    run = made_up_run(ONE_ROUND, dead=["stock", "P77"])
    assert repr(page.receipts(run)) == "The boots failed, so there are no receipts."
