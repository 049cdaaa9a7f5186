import functools

import pytest
import torch
from vllm import _custom_ops
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader import get_model

from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.catalogue.plan import resolve
from genesis_lab.patches.layers.int8 import _calibration, _worker
from tests.patches.layers.int8 import checkpoints, marlin_on_cpu


@pytest.fixture
def marlin(monkeypatch):
    set_attribute = functools.partial(monkeypatch.setattr, raising=False)
    if not torch.cuda.is_available():
        marlin_on_cpu.install(set_attribute)
    for owner, name in (torch.ops._C, "marlin_gemm"), (_custom_ops, "moe_wna16_marlin_gemm"):
        set_attribute(owner, name, getattr(owner, name))


@pytest.fixture
def load_int4(marlin, one_rank, tmp_path):
    """Returns a function that writes a checkpoint, and loads it as vLLM does."""

    def load(format_="gptq", group_size=128, **changes):
        folder = checkpoints.write(tmp_path, format_, group_size, **changes)
        backend = {"linear_backend": "marlin"} if torch.cuda.is_available() else {}
        arguments = EngineArgs(model=str(folder), dtype="float16", enforce_eager=True, **backend)
        vllm_config = arguments.create_engine_config()
        with set_current_vllm_config(vllm_config):
            return LoadedModel((get_model(vllm_config=vllm_config),), vllm_config)

    return load


@pytest.fixture
def calibrated(marlin, switch_on):
    """Returns a function that prepares the layers which `run` calls, as a worker would."""

    def calibrate(loaded, run, table=(), **variables):
        switch_on(table=table)
        settings = resolve({"GENESIS_PATCHES": "GL7"} | variables).settings["GL7"]
        state = _worker.Int8Prefill(settings)
        state.products.hook_marlin()
        channels = _calibration.ChannelSizes()
        with state.products.observed_by(channels):
            run()
        return state, state.prepare(loaded, channels)

    return calibrate
