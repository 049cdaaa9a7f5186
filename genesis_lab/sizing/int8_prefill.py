"""Counts the memory that GL7 asks for, as it does itself at boot."""

from genesis_kernels.int8 import sizes
from genesis_lab.sizing.deployment import Deployment
from genesis_lab.sizing.quantisation import bits_by_layer

# A layer of every model that has any quantised.
_SAMPLE_LAYERS = ("layers.1.mlp.up_proj", "layers.1.mlp.experts.0.up_proj")


def _has_int4_weights(deployment: Deployment, assumed_bits: float | None) -> bool:
    scheme = deployment.model.setting("quantization_config")
    layer_bits = bits_by_layer(scheme, assumed_bits)
    return any(4 <= layer_bits(name) < 5 for name in _SAMPLE_LAYERS)


def needed_bytes(deployment: Deployment, assumed_bits: float | None = None) -> float:
    """Returns its factors and scales, and the scratch of its largest product."""
    is_on = "GL7" in deployment.patches and not deployment.weights_may_change
    if not (is_on and _has_int4_weights(deployment, assumed_bits)):
        return 0
    model = deployment.model
    rows = deployment.max_num_batched_tokens
    # Outputs, inputs and rows. Every layer is counted with each kind of attention.
    products = [(outputs, inputs, rows) for outputs, inputs in model.linears()]
    if model.has_experts:
        num_experts, top_k, width = model.experts()
        hidden = model.size("hidden_size")
        products.append((num_experts * 2 * width, hidden, rows))
        products.append((num_experts * hidden, width, rows * top_k))
    kept = sum(sizes.kept_bytes(outputs, inputs) for outputs, inputs, _ in products)
    scratch = max(sizes.scratch_bytes(*product) for product in products)
    return kept * model.size("num_hidden_layers") + scratch
