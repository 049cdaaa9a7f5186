"""GL1: the input embedding table in pinned host memory."""

from collections.abc import Mapping
from typing import Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.overlay import engagement, loading

EMBEDDINGS = "vllm.model_executor.layers.vocab_parallel_embedding"


def movable_tables(model: Any, config: Any, model_config: Any) -> list[Any]:
    """The parameters from which a token reads only its own row."""
    from vllm.model_executor.layers import vocab_parallel_embedding as stock

    drafting = config.speculative_config
    # An MTP drafter's table is dropped a moment later, for its target's.
    is_mtp = drafting and drafting.method == "mtp" and model_config is drafting.draft_model_config
    if is_mtp or loading.is_tied(model_config):
        return []
    owners = [id(weight) for _, weight in model.named_parameters(remove_duplicate=False)]
    return [
        layer.weight
        for name, layer in model.named_modules()
        if name.endswith("embed_tokens")
        and type(layer) is stock.VocabParallelEmbedding
        and type(layer.quant_method) is stock.UnquantizedEmbeddingMethod
        and owners.count(id(layer.weight)) == 1
    ]


def move_tables(model: Any, config: Any, model_config: Any) -> None:
    import torch
    from vllm.utils.platform_utils import is_uva_available
    from vllm.utils.torch_utils import get_accelerator_view_from_cpu_tensor

    for table in movable_tables(model, config, model_config):
        if table.is_cuda and is_uva_available():
            # Given unpinned memory, it pins a copy of that size. Torch would pin a power of two.
            table.data = get_accelerator_view_from_cpu_tensor(table.data.cpu())
            torch.cuda.empty_cache()
            engagement.count("GL1")


def install(_: Mapping[str, Any]) -> None:
    loading.after_loading(move_tables)


def why_inapplicable(loaded: LoadedModel) -> str | None:
    from vllm.utils.platform_utils import is_uva_available

    # The table that moved may be a drafter's.
    if engagement.totals().get("GL1"):
        return None
    config = loaded.vllm_config
    if loading.is_tied(config.model_config):
        return "the embedding table also gives the logits"
    tables = movable_tables(loaded.models[0], config, config.model_config)
    if not tables:
        return "this worker has no unquantised embedding table of its own"
    if not any(table.is_cuda for table in tables):
        return "the embedding table is not on a GPU"
    return None if is_uva_available() else "the GPU cannot read pinned host memory here"


GL1 = Patch(
    id="GL1",
    name="host-embedding-table",
    flag="GENESIS_ENABLE_GL1",
    purpose=(
        "The input embedding table takes 2.37 GiB of the GPU on Qwen3.6-27B, and a token reads one "
        "row of it. This keeps it in pinned host memory, from which the GPU reads those rows. An "
        "MTP drafter goes on sharing it."
    ),
    applies_when="the model is on a GPU that can pin memory, and its embeddings are not tied",
    applies=lambda engine: engine.has_untied_table_on_gpu,
    why_inapplicable=why_inapplicable,
    install=install,
    counts="tables moved to the host",
    depends_on=(
        loading.LOAD_MODEL,
        f"{EMBEDDINGS}:UnquantizedEmbeddingMethod",
        "vllm.utils.platform_utils:is_uva_available",
        "vllm.utils.torch_utils:get_accelerator_view_from_cpu_tensor",
    ),
    credit="genesis-lab",
    recommended=True,
    at_boot=True,
)

PATCHES = (GL1,)
