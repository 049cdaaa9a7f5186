"""The large synthetic shapes as vLLM builds them, on the meta device."""

import tempfile

import pytest
import torch

from genesis_lab.server import models, synthetic
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing import weights
from genesis_lab.sizing.deployment import Deployment

pytestmark = pytest.mark.slow
MTP = {"method": "mtp", "num_speculative_tokens": 3}
DFLASH2 = {"method": "dflash", "model": synthetic.DFLASH2_27B, "num_speculative_tokens": 7}
DENSE = {"qkv_proj", "o_proj", "gate_up_proj", "down_proj"}
GDN = {"in_proj_qkvz", "out_proj"}
EXPERTS = {"routed_experts"}
# A drafter drops its own for the target's.
SHARED_TABLES = ("embed_tokens", "lm_head")


@pytest.fixture
def build_models(monkeypatch):
    from vllm import distributed
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.layers.fused_moe.oracle import int_wna16
    from vllm.model_executor.layers.quantization import auto_gptq
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype

    # A CPU has no kernel for INT4 experts, and building them runs none.
    marlin = int_wna16.WNA16MoEBackend.MARLIN
    (experts,) = int_wna16.backend_to_kernel_cls(marlin)
    monkeypatch.setattr(auto_gptq, "select_wna16_moe_backend", lambda *_, **__: (marlin, experts))

    def target_and_drafter(model, speculation):
        if "model" in speculation:
            speculation = speculation | {"model": models.location(speculation["model"])}
        config = EngineArgs(
            model=models.location(model),
            max_model_len=4096,
            enforce_eager=True,
            load_format="dummy",
            speculative_config=dict(speculation) or None,
        ).create_engine_config()
        model_configs = [config.model_config]
        if speculation:
            model_configs.append(config.speculative_config.draft_model_config)
        with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
            distributed.init_distributed_environment(
                world_size=1,
                rank=0,
                distributed_init_method=f"file://{folder}/group",
                local_rank=0,
                backend="gloo",
            )
            distributed.ensure_model_parallel_initialized(1, 1)
            with torch.device("meta"):
                built = [
                    initialize_model(config, model_config=model_config)
                    for model_config in model_configs
                ]
        return built[0], built[1] if speculation else torch.nn.Module()

    with tempfile.TemporaryDirectory() as folder:
        yield target_and_drafter
        distributed.destroy_model_parallel()
        distributed.destroy_distributed_environment()


def layers_in_int4(model):
    """Returns the last part of each INT4 layer's name. Layers of one name must agree."""
    is_quantised = {}
    for name, layer in model.named_modules():
        if method := getattr(layer, "quant_method", None):
            kind = name.rpartition(".")[2]
            is_gptq = "GPTQ" in type(method).__name__
            assert is_quantised.setdefault(kind, is_gptq) == is_gptq, name
    return {kind for kind, is_gptq in is_quantised.items() if is_gptq}


def weights_gib(model, exclude=()):
    kept = (
        parameter
        for name, parameter in model.named_parameters()
        if not any(part in name for part in exclude)
    )
    return sum(parameter.nbytes for parameter in kept) / 2**30


@pytest.mark.parametrize(
    ("model", "speculation", "in_target", "in_drafter"),
    [
        (synthetic.SHAPE_27B_BF16_MTP, MTP, DENSE | GDN, set()),
        (synthetic.SHAPE_27B, MTP, DENSE | GDN, DENSE),
        (synthetic.SHAPE_27B, DFLASH2, DENSE | GDN, set()),
        (synthetic.SHAPE_35B_INT4, MTP, DENSE | GDN | EXPERTS, DENSE | EXPERTS),
        (synthetic.SHAPE_GEMMA_31B, {}, DENSE, set()),
    ],
)
def test_the_intended_layers_are_quantised_and_fit_counts_their_bytes(
    build_models, model, speculation, in_target, in_drafter
):
    target, drafter = build_models(model, speculation)
    counted = weights.bytes_by_part(
        Deployment.from_spec(ServerSpec(model, {"speculative_config": speculation}))
    )
    counted_drafter = counted.pop(weights.DRAFTER, 0) / 2**30
    assert (layers_in_int4(target), layers_in_int4(drafter)) == (in_target, in_drafter)
    assert sum(counted.values()) / 2**30 == pytest.approx(weights_gib(target), rel=0.01)
    assert counted_drafter == pytest.approx(weights_gib(drafter, exclude=SHARED_TABLES), rel=0.01)
