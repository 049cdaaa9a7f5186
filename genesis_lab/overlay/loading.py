"""Changing a model once its weights are loaded, which happens in workers alone."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from genesis_lab.overlay.hooks import around

if TYPE_CHECKING:
    import torch
    from vllm.config import ModelConfig, VllmConfig

LOAD_MODEL = "vllm.model_executor.model_loader.base_loader:BaseModelLoader.load_model"


def after_loading(change: Callable[["torch.nn.Module", "VllmConfig", "ModelConfig"], None]) -> None:
    """Calls `change(model, vllm_config, model_config)` for the model and for a drafter.

    vLLM has not yet measured the weights then, so its cache sizing sees the change.
    """
    from vllm.model_executor.model_loader.base_loader import BaseModelLoader

    @around(BaseModelLoader, "load_model")
    def load_model(
        stock: Callable[..., "torch.nn.Module"],
        loader: BaseModelLoader,
        vllm_config: "VllmConfig",
        model_config: "ModelConfig",
        prefix: str = "",
    ) -> "torch.nn.Module":
        model = stock(loader, vllm_config, model_config, prefix)
        change(model, vllm_config, model_config)
        return model


def is_tied(model_config: "ModelConfig") -> bool:
    """Returns whether the embedding table also gives the logits."""
    configs = model_config.hf_config, model_config.hf_text_config
    return any(getattr(config, "tie_word_embeddings", False) for config in configs)
