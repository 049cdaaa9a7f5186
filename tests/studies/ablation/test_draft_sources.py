"""Accepted drafts by their source and by their position, in the frames and the report."""

import numpy as np
import pandas as pd
import pytest

from genesis_lab import notebook
from genesis_lab.runs.checks.trials import TIMING
from genesis_lab.server.client import Generation
from genesis_lab.server.memory import PeakMemory
from genesis_lab.studies.ablation.report.acceptance import by_position_text
from genesis_lab.workloads.prompts import Workload
from genesis_lab.workloads.timing import Timing
from tests.made_up import made_up_run, sections_of

MTP = {"speculative_config": {"method": "mtp", "num_speculative_tokens": 3}}
NGRAM = {"speculative_config": {"method": "ngram", "num_speculative_tokens": 3}}
SOURCES = ["accepted_from_context", "accepted_from_drafter"]


def run_of(arms):
    """Each workload has 5 accepted drafts. The arm `both` copies 4 of them in `copy`."""
    run = made_up_run({"arms": arms, "workloads": "copy, prose"})
    for trial in TIMING.ok_in(run.trials):
        copy, prose = trial.result["workloads"]
        if trial.arm == "both":
            copy |= {"engaged": {"GL8": 10}, "counters": {"GL8 accepted": 4, "GL8 long steps": 1}}
            prose |= {"engaged": {"GL8": 10}, "counters": {}}
            copy["accepted_by_position"] = prose["accepted_by_position"] = [1] * 31
        if trial.arm == "plain":
            copy["drafts"] = copy["accepted"] = 0
    return run


def sources(run):
    rows = sections_of(run).frames["workloads"].query("round == 1 and workload == 'copy'")
    return {row.arm: [getattr(row, column) for column in SOURCES] for row in rows.itertuples()}


def test_the_frame_splits_what_it_knows():
    arms = {
        "mtp": {"engine": MTP},
        "both": {"engine": MTP},
        "ngram": {"engine": NGRAM},
        "plain": {},
        "running": {"url": "http://127.0.0.1:9"},
    }
    assert sources(run_of(arms)) == {
        "mtp": [0, 5],
        "both": [4, 1],
        "ngram": [5, 0],
        "plain": [pd.NA, pd.NA],
        "running": [pd.NA, pd.NA],
    }


def test_gl8_without_its_counters_is_not_said_to_have_copied_nothing():
    run = run_of({"both": {"engine": MTP}})
    del run.trials[0].result["workloads"][0]["counters"]
    assert sources(run) == {"both": [pd.NA, pd.NA]}


def test_the_report_gives_the_share_of_an_arm_with_both_sources():
    shown = sections_of(run_of({"mtp": {"engine": MTP}, "both": {"engine": MTP}}))
    assert repr(shown.answer()).count("from the context") == 1
    assert "not the drafter: copy 80%; prose 0%." in repr(shown.answer())
    assert "accepted from context" in repr(shown.speed()) and "80%" in repr(shown.speed())
    assert "0.10; 9-16: 0.10; 17-31: 0.10" in repr(shown.more_speed())
    assert set(shown.frames["engagement"]["patch"]) == {"GL8"}


def test_a_run_with_one_source_says_nothing_of_it():
    for shown in (notebook.ablation(), sections_of(run_of({"mtp": {"engine": MTP}}))):
        assert "context" not in repr(shown.speed()) + repr(shown.answer())


@pytest.mark.parametrize(
    ("rates", "text"),
    [
        ([], ""),
        ([np.nan] * 3, ""),
        ([0.9, 0.5], "0.90 0.50"),
        ([1] * 8 + [0.5], "1.00 " * 7 + "1.00; 9: 0.50"),
        (
            [1] * 8 + [0.6] * 4 + [0.4] * 4 + [0.2] * 15,
            "1.00 " * 7 + "1.00; 9-16: 0.50; 17-31: 0.20",
        ),
    ],
)
def test_late_positions_are_grouped(rates, text):
    assert by_position_text(np.array(rates)) == text


class CopyingServer:
    """It is its own client, and each of its two processes copies 3 drafts for every request."""

    def __init__(self, log):
        self.log = log
        self.client = self
        self.gpus = []
        self.processes_per_gpu = None
        self.peak_memory = PeakMemory(lambda: [], gpus=[], alone=True)
        self.served = 0

    def tokenize_chat(self, messages):
        return [1]

    def generate(self, prompt, max_tokens, salt):
        self.served += 1
        return Generation([1] * max_tokens, 1, max_tokens, 0.1, 0.2, 0.1, max_tokens - 1)

    def counters(self):
        return {}

    def receipts(self):
        return [
            {"engaged": {"GL8": self.served}, "counters": {"GL8 accepted": 3 * self.served}}
        ] * 2


def test_a_workload_saves_the_counters_of_its_timed_requests_alone(tmp_path):
    workload = Workload(kind="prose", requests=2, warm_ups=5)
    (timed,) = Timing([workload], 1)(CopyingServer(tmp_path / "log"))["workloads"]
    assert timed["counters"] == {"GL8 accepted": 12} and timed["engaged"] == {"GL8": 4}
