import sys

import pytest

from genesis_lab import notebook
from genesis_lab.errors import InputError
from genesis_lab.server import local
from genesis_lab.studies import registry
from genesis_lab.studies.cliff.experiment import CliffExperiment

TINY = {"model": "synthetic:tiny-dense", "device": "cpu"}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"utilisation": "0.9", "cache_gib": 2}, "not both"),
        ({"utilisation": "0.9,95"}, "utilisation.2: Input should be less than or equal to 1"),
        ({"utilization": 0.9}, "nearest match is 'utilisation'"),
        ({"utilisation": 0.9, "engine": {"kv_cache_memory_bytes": 9}}, "would override"),
        ({"ceilings": "chat", "engine": {"enable_prefix_caching": False}}, "needs prefix caching"),
        ({"ceilings": "concurrent", "engine": {"max_num_seqs": 2}}, "max_num_seqs only 2"),
        ({"ceilings": "promt"}, "nearest match is 'prompt'"),
        ({"target": 2000, "engine": {"max_model_len": "2k"}}, "needs 2,016 tokens"),
        ({"probes": "needle"}, "nearest match is 'needles'"),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else "",
)
def test_bad_keys_are_named(keys, cause):
    with pytest.raises(InputError, match=cause):
        CliffExperiment.from_keys({}, **keys)


@pytest.mark.parametrize(
    ("keys", "cause"), [({"utilisation": 0.9}, "use cache_gib"), ({"target": 9000}, "4,096 tokens")]
)
def test_what_this_machine_or_model_cannot_do_fails_before_a_boot(tmp_path, keys, cause):
    (tmp_path / "cliff.yaml").write_text(f"{TINY | {'study': 'cliff'}}")
    with pytest.raises(InputError, match=cause):
        notebook.cliff(tmp_path / "cliff.yaml", tmp_path / "run", **keys)
    assert not (tmp_path / "run").exists()


def test_an_override_of_one_axis_replaces_the_other():
    experiment = registry.load_experiment("cliff-27b", utilisation="1, 0.9")
    assert (experiment.settings, experiment.cache_gib) == ([0.9, 1], [])
    assert registry.study_name({"Cache-GiB": 1}) == "cliff"


def test_a_boot_that_fails_for_another_reason_is_no_cliff_and_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "VLLM_SERVE", [sys.executable, "-c", "raise KeyError('<b>')"])
    (tmp_path / "cliff.yaml").write_text(f"{TINY | {'cache_gib': 1}}")
    sections = notebook.cliff(tmp_path / "cliff.yaml", tmp_path / "run")
    assert "not for lack of memory: KeyError" in repr(sections.answer())
    sections = notebook.cliff(tmp_path / "cliff.yaml", tmp_path / "run")
    assert "twice for the same reason: KeyError" in repr(sections.answer())
    assert sections.failures()._repr_html_().count("&lt;b&gt;") == 2
    assert "No setting has an answer" in repr(sections.figure())
