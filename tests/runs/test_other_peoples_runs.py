"""A run opens without the patches, the vLLM or the code that measured it."""

import json
import shutil

import pytest

from genesis_lab import notebook, shipped
from genesis_lab.deployments.porting import winner
from genesis_lab.errors import InputError
from genesis_lab.runs import rig
from genesis_lab.studies import registry


@pytest.fixture
def quickstart(tmp_path):
    return shutil.copytree(shipped.RECORDED_QUICKSTART, tmp_path / "run")


def replace_text(folder, old, new):
    for file in folder.rglob("*.json"):
        file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize("is_described", [True, False])
def test_a_run_of_a_patch_that_is_not_installed_gives_the_same_report(quickstart, is_described):
    run = registry.open_run(quickstart)
    header = run.header()
    if not is_described:
        del header["patches"]
    (quickstart / "run.json").write_text(json.dumps(header))
    expected = repr(notebook.ablation(out=quickstart).answer()).replace("P77", "THEIRS1")
    replace_text(quickstart, "P77", "THEIRS1")

    shown = notebook.ablation(out=quickstart)
    assert repr(shown.answer()) == expected
    assert "THEIRS1" in repr(shown.figure()) and "THEIRS1" in repr(shown.setup())
    assert (run.experiment.patch_info("P77").counts in repr(shown.receipts())) == is_described
    with pytest.raises(InputError, match="unknown patch 'THEIRS1'"):
        notebook.ablation(out=quickstart, rounds=4)
    with pytest.raises(InputError, match="needs THEIRS1, which is not installed"):
        winner.choose(str(quickstart), None)


def test_a_missing_lossy_patch_keeps_its_allowance_in_the_output_check(quickstart):
    def limit():
        return notebook.ablation(out=quickstart).frames["outputs"]["limit_nats"].iloc[1]

    replace_text(quickstart, "P77", "THEIRS1")
    exact_limit = limit()
    header = json.loads((quickstart / "run.json").read_text())
    header["patches"] = {"THEIRS1": {"exact": False, "from a later release": 1}}
    (quickstart / "run.json").write_text(json.dumps(header))
    assert limit() == pytest.approx(exact_limit + 0.1)


def test_a_run_with_an_option_that_this_vllm_lacks_opens(quickstart):
    replace_text(quickstart, '"max_num_seqs"', '"option_of_another_vllm"')
    assert "--option-of-another-vllm=8" in repr(notebook.ablation(out=quickstart).setup())


def test_a_run_of_other_code_opens_and_says_why_it_cannot_resume(tmp_path):
    folder = shutil.copytree(shipped.DATA / "identical-arms", tmp_path / "run")
    header = (folder / "run.json").read_bytes()
    commit = json.loads(header)["commit"]
    with pytest.raises(InputError, match=f"cannot resume: .* other code.* install commit {commit}"):
        notebook.ablation(out=folder, rounds=20)
    assert (folder / "run.json").read_bytes() == header


def test_only_a_change_to_what_the_code_does_changes_its_digest(tmp_path):
    def digest(name, source):
        shutil.rmtree(tmp_path / "code", ignore_errors=True)
        (tmp_path / "code" / name).parent.mkdir(parents=True)
        (tmp_path / "code" / name).write_text(source)
        return rig.source_digest([tmp_path / "code"])

    original = digest("a.py", "from x import y\ndef f():\n    return y + 1\n")
    reworded = 'from z.x import y\ndef f():\n    """Adds."""\n    return (y + 1)  # Why.\n'
    assert digest("moved/b.py", reworded) == original
    assert digest("a.py", "from x import y\ndef f():\n    return y + 2\n") != original


def test_a_result_of_the_wrong_type_is_named_when_the_run_opens(quickstart):
    replace_text(quickstart, '"output_tokens":48', '"output_tokens":"many"')
    with pytest.raises(InputError, match=r"001-stock.* is damaged \(result.workloads.0.requests"):
        registry.open_run(quickstart)


@pytest.mark.parametrize("name", registry.STUDIES)
def test_trials_without_their_header_are_refused(name, tmp_path):
    recording = registry.find_study(name).recording
    folder = shutil.copytree(recording, tmp_path / "run")
    (folder / "run.json").unlink()
    files = set(folder.rglob("*"))
    with pytest.raises(InputError, match=r"has trials but no run\.json"):
        notebook.study(name, recording.name, folder)
    assert set(folder.rglob("*")) == files
