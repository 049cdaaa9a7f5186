"""GL7's variables, the classes that it knows, and the steps that it takes without a table."""

import re
from collections.abc import Mapping

MIN_ROWS_VARIABLE = "GENESIS_GL7_MIN_ROWS"
SKIP_VARIABLE = "GENESIS_GL7_SKIP"
PRODUCT_KERNEL = "int8-product"
SWITCH_KERNEL = "int8-switch"

LINEAR_LAYERS = (
    "vllm.model_executor.layers.linear:ColumnParallelLinear",
    "vllm.model_executor.layers.linear:RowParallelLinear",
)
_QUANTISATION = "vllm.model_executor.layers.quantization"
# These hand their input straight to Marlin. Another may rotate it, or its output.
PLAIN_METHODS = (
    f"{_QUANTISATION}.auto_awq:AutoAWQMarlinLinearMethod",
    f"{_QUANTISATION}.auto_gptq:AutoGPTQLinearMethod",
    f"{_QUANTISATION}.compressed_tensors.compressed_tensors:CompressedTensorsLinearMethod",
    f"{_QUANTISATION}.inc.inc_linear:INCLinearMethod",
)
# The feed-forward layers that do nothing to their first product but the activation.
FEED_FORWARD_LAYERS = (
    "vllm.model_executor.models.llama:LlamaMLP",
    "vllm.model_executor.models.qwen3:Qwen3MLP",
    "vllm.model_executor.models.qwen3_moe:Qwen3MoeMLP",
)

# No table or variable gives it a shorter step than this.
FEWEST_ROWS = 32
# Where widening the weights has paid for itself on an H100.
MIN_ROWS = 512
MIN_ROWS_PER_EXPERT = 384
# A smaller product does not fill the GPU with each of three kernels.
MIN_MULTIPLIES = 2**32


def default_min_rows(sizes: Mapping[str, int]) -> int:
    """Returns the step from which INT8 is taken to beat Marlin, for a tuning table's shape."""
    if "experts" in sizes:
        return MIN_ROWS_PER_EXPERT * sizes["experts"] // sizes["used"]
    return max(MIN_ROWS, MIN_MULTIPLIES // (sizes["outputs"] * sizes["inputs"]))


def layer_names(text: str) -> tuple[str, ...]:
    """Parses a list of names such as `down_proj, layers.0`."""
    names = tuple(name.lower() for name in text.replace(",", " ").split())
    for name in names:
        if not re.fullmatch(r"\w+(\.\w+)*", name):
            raise ValueError(f"expected parts of layers' names, such as down_proj, not {name!r}")
    return names


def is_named(layer_name: str, name: str) -> bool:
    """Returns whether `name` is whole parts of the layer's, so that layers.1 is not layers.10."""
    return f".{name}." in f".{layer_name.lower()}."
