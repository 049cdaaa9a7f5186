"""The experiment key that picks an RTX 3090's kernels."""

import json

import pytest

from genesis_lab.errors import InputError
from genesis_lab.report import provenance
from genesis_lab.runs.checks import references
from genesis_lab.server import command, local, options, synthetic
from genesis_lab.studies import registry
from genesis_lab.studies.ablation.experiment import AblationExperiment
from tests.made_up import made_up_run

KEYS = {"model": synthetic.SHAPE_27B, "dummy_weights": True, "consumer_kernels": True}


def stock(**keys):
    return AblationExperiment.from_keys(KEYS | keys).servers["stock"]


def on_a_gpu(**keys):
    return command.engine_options(stock(**keys), "cuda")


def test_it_picks_marlin_flash_attention_2_and_triton_gdn():
    chosen = on_a_gpu()
    assert options.validate(chosen) == {
        "load_format": "dummy",
        "linear_backend": "marlin",
        "moe_backend": "marlin",
        "gdn_prefill_backend": "triton",
        "attention_config": {"flash_attn_version": 2},
    }
    assert on_a_gpu(consumer_kernels=False) == {"load_format": "dummy"}


def test_gemma_gets_triton_attention():
    assert on_a_gpu(model=synthetic.SHAPE_GEMMA_31B)["attention_config"]["backend"] == "TRITON_ATTN"


def test_a_model_in_a_containers_own_mount_still_gets_the_rest():
    assert on_a_gpu(model="/models/mine")["attention_config"] == {"flash_attn_version": 2}


def test_the_users_own_options_win():
    engine = {"linear_backend": "humming", "attention_config": {"backend": "FLASHINFER"}}
    chosen = on_a_gpu(model=synthetic.SHAPE_GEMMA_31B, engine=engine)
    assert (chosen["linear_backend"], chosen["moe_backend"]) == ("humming", "marlin")
    assert chosen["attention_config"] == {"flash_attn_version": 2, "backend": "FLASHINFER"}
    # vLLM refuses a backend that is named in both ways.
    chosen = on_a_gpu(model=synthetic.SHAPE_GEMMA_31B, engine={"attention_backend": "FLASHINFER"})
    assert "backend" not in chosen["attention_config"]


def test_the_reference_runs_the_same_kernels():
    assert references.uncompressed_server(AblationExperiment.from_keys(KEYS)).consumer_kernels


def test_a_cpu_refuses_it():
    with pytest.raises(InputError, match="consumer_kernels picks a GPU's kernels"):
        local.choose_device("cpu", stock())


def test_it_is_recorded_and_shown_on_figures(tmp_path):
    made_up_run(KEYS | {"rounds": 1}, tmp_path).save()
    assert json.loads((tmp_path / "run.json").read_text())["experiment"]["consumer_kernels"]
    caveats = provenance.caveat_sentence(registry.open_run(tmp_path))
    assert caveats == "Rests on dummy weights and the kernels that an RTX 3090 picks."
