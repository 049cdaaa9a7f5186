"""Which commit of a model each boot serves. Hugging Face is a dictionary here."""

import sys

import huggingface_hub
import pytest

from genesis_lab.deployments.porting import exporting
from genesis_lab.runs import executor
from genesis_lab.server import command, local, models, revisions
from genesis_lab.server.spec import Container, ServerSpec
from genesis_lab.studies import registry
from genesis_lab.studies.ablation import rounds
from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.studies.ablation.search import SEARCH
from tests.made_up import finish, made_up_run

MODEL, DRAFTER = "someone/model", "someone/drafter"
FIRST, MOVED, TAGGED, OF_DRAFTER = (digit * 40 for digit in "abcd")
PIN = models.PINNED[models.DEFAULT]
MTP = {"method": "mtp", "num_speculative_tokens": 3}


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    heads = {(MODEL, "main"): FIRST, (MODEL, "v1"): TAGGED, (DRAFTER, "main"): OF_DRAFTER}

    def download(model, file, revision=None):
        if not (commit := heads.get((model, revision or "main"))):
            raise OSError("no such revision")
        return f"snapshots/{commit}/{file}"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return heads


def served(model, engine=None, **place):
    """The commits that a first boot records, and its options."""
    found = revisions.resolve_commits(ServerSpec(model, engine or {}, **place), {})
    spec = ServerSpec(model, engine or {}, commits=found, **place)
    return found, command.engine_options(spec, "cuda")


def test_the_default_model_is_pinned_with_or_without_a_run():
    assert served(models.DEFAULT) == ({models.DEFAULT: PIN}, {"revision": PIN})
    assert command.engine_options(ServerSpec(models.DEFAULT), "cpu")["revision"] == PIN


def test_a_revision_that_is_asked_for_is_held_at_its_commit(hub):
    assert served(MODEL, {"revision": "v1"}) == ({f"{MODEL}@v1": TAGGED}, {"revision": TAGGED})
    hub[models.DEFAULT, "main"] = MOVED
    assert served(models.DEFAULT, {"revision": "main"})[1] == {"revision": MOVED}


def test_a_revision_that_cannot_be_found_is_left_to_the_boot():
    assert served(MODEL, {"revision": "v2"}) == ({}, {"revision": "v2"})


def test_a_drafter_has_a_commit_of_its_own():
    found, engine = served(MODEL, {"speculative_config": {"model": DRAFTER}})
    assert found == {MODEL: FIRST, DRAFTER: OF_DRAFTER}
    assert engine["speculative_config"] == {"model": DRAFTER, "revision": OF_DRAFTER}


@pytest.mark.parametrize("speculation", [MTP, MTP | {"model": MODEL}])
def test_an_mtp_layer_comes_from_the_targets_commit(speculation):
    found, engine = served(MODEL, {"revision": "v1", "speculative_config": speculation})
    assert found == {f"{MODEL}@v1": TAGGED}
    assert engine["speculative_config"]["revision"] == TAGGED


@pytest.mark.parametrize("speculation", [{"method": "ngram"}, {"model": "ngram"}])
def test_a_lookup_has_no_commit(speculation):
    _, engine = served(MODEL, {"speculative_config": speculation})
    assert engine["speculative_config"] == speculation


def test_folders_and_synthetic_models_have_no_commit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / MODEL).mkdir(parents=True)
    for model in MODEL, str(tmp_path), "~/model", "synthetic:tiny-hybrid-mtp":
        engine = {"speculative_config": MTP}
        assert served(model, engine) == ({}, engine)


@pytest.mark.parametrize(
    "place", [{"env": {"HF_HOME": "/other"}}, {"container": Container(compose="c", service="s")}]
)
def test_another_cache_is_held_only_at_a_commit_that_was_named(place):
    assert served(MODEL, **place) == ({}, {})
    assert served(models.DEFAULT, **place) == ({models.DEFAULT: PIN}, {"revision": PIN})


def test_nothing_is_claimed_of_a_running_server():
    assert revisions.resolve_commits(ServerSpec(models.DEFAULT, url="http://127.0.0.1:1"), {}) == {}


@pytest.mark.parametrize(("was_measured", "commit"), [(True, FIRST), (False, MOVED)])
def test_a_run_resumes_on_its_commit_unless_it_measured_nothing(
    hub, tmp_path, monkeypatch, was_measured, commit
):
    monkeypatch.setattr(local, "VLLM_SERVE", [sys.executable, "-c", "raise ValueError('no')"])
    experiment = AblationExperiment.from_keys(
        {"model": MODEL, "device": "cpu", "patches": "P77", "rounds": 1}
    )
    run = executor.execute(SEARCH, experiment, tmp_path, budget_minutes=1e-6)
    assert registry.open_run(tmp_path).revisions == {MODEL: FIRST}
    if was_measured:
        run.add(finish(rounds.next_jobs(experiment, [])[0], 2))
    hub[MODEL, "main"] = MOVED
    run = executor.execute(SEARCH, experiment, tmp_path, budget_minutes=1e-6)
    assert run.trials[-1].engine["revision"] == commit
    assert registry.open_run(tmp_path).revisions == {MODEL: commit}


def test_an_export_serves_the_commit_that_was_measured(tmp_path):
    run = made_up_run({"model": MODEL, "rounds": 1}, tmp_path)
    trials, run.trials, run.revisions = run.trials, [], {MODEL: FIRST}
    run.save()
    for trial in trials:
        run.add(trial)
    assert f"--revision={FIRST}" in exporting.export_arm(str(tmp_path), "command", {})[0]
    assert f"--revision={PIN}" in exporting.export_arm("quickstart", "command", {})[0]
