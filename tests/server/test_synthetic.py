"""The synthetic models' files, and their use by experiments, `fit` and tuning."""

import hashlib

import numpy as np
import pytest
from safetensors.numpy import load_file

from genesis_lab.errors import InputError
from genesis_lab.server import synthetic
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing import cache, prediction
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.sizing.fit import fit_on_gpu
from genesis_lab.studies.ablation.experiment import AblationExperiment

MTP = {"method": "mtp", "num_speculative_tokens": 3}
DFLASH2 = {"method": "dflash", "model": synthetic.DFLASH2_27B, "num_speculative_tokens": 7}


@pytest.mark.parametrize(
    ("name", "file", "digest"),
    [
        (synthetic.TINY, "config.json", "66675f46270a"),
        (synthetic.TINY, "model.safetensors", "77d96502a21b"),
        (synthetic.TINY_HYBRID, "config.json", "728bde3aaf30"),
        (synthetic.TINY_HYBRID, "model.safetensors", "ccb2161ed0c7"),
    ],
)
def test_the_released_tiny_models_keep_their_bytes(name, file, digest):
    content = (synthetic.folder(name) / file).read_bytes()
    assert hashlib.sha256(content).hexdigest().startswith(digest)


def test_the_tiny_mtp_model_is_the_tiny_hybrid_with_one_more_layer():
    plain, drafting = (
        load_file(synthetic.folder(name) / "model.safetensors")
        for name in (synthetic.TINY_HYBRID, synthetic.TINY_HYBRID_MTP)
    )
    assert all(np.array_equal(weight, drafting[name]) for name, weight in plain.items())
    assert {name.partition(".")[0] for name in drafting.keys() - plain.keys()} == {"mtp"}


@pytest.mark.parametrize(
    ("model", "speculation", "message"),
    [
        (synthetic.SHAPE_GEMMA_31B, None, "gemma-4-31b-int4 has no weights"),
        (synthetic.TINY, DFLASH2, "dflash2 has no weights"),
        (synthetic.TINY, DFLASH2 | {"model": "synthetic:qwen3.6-27b-dflash"}, "27b-dflash2"),
    ],
)
def test_an_experiment_that_could_not_boot_is_refused(model, speculation, message):
    with pytest.raises(InputError, match=message):
        AblationExperiment.from_keys(
            {"model": model, "engine": {"speculative_config": speculation}}
        )


def test_a_drafter_is_not_served_alone():
    with pytest.raises(InputError, match="is a drafter"):
        AblationExperiment.from_keys({"model": synthetic.DFLASH2_27B, "dummy_weights": True})


@pytest.mark.parametrize(
    ("model", "speculation"),
    [
        (synthetic.SHAPE_27B_BF16_MTP, MTP),
        (synthetic.SHAPE_27B, DFLASH2),
        (synthetic.SHAPE_35B_INT4, MTP),
        (synthetic.SHAPE_GEMMA_31B, {}),
    ],
)
def test_each_int4_shape_fits_on_two_3090s(model, speculation):
    engine = {"tensor_parallel_size": 2, "max_model_len": 32768, "max_num_seqs": 2}
    spec = ServerSpec(model, engine | {"speculative_config": speculation})
    found = prediction.predict(fit_on_gpu(spec, 24))
    assert found["boots"]
    assert ("drafter" in found["memory_gib"]) == bool(speculation)


def test_a_drafter_may_keep_an_uncompressed_cache():
    def block_bytes(speculation):
        engine = {"kv_cache_dtype": "fp8", "speculative_config": speculation}
        layout = cache.layout(Deployment.from_spec(ServerSpec(synthetic.SHAPE_27B, engine)))
        return layout.block_bytes / layout.block_tokens

    assert block_bytes(DFLASH2 | {"kv_cache_dtype": "auto"}) == 2 * block_bytes(DFLASH2)
