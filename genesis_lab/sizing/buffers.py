"""Counts the CUDA graphs and the buffers that grow with the sequences, the drafts or the experts.

The constants are from the allowance arms of data/boot-memory.json, and the 27B's other boots.
"""

from genesis_lab.server.command import GIB
from genesis_lab.sizing.deployment import Deployment

MAX_GRAPH_ROWS = 512
PIECEWISE_GRAPHS_FRACTION = 0.74
# For each batch size that is captured. A graph breaks at every GDN layer, into many pieces.
GRAPH_BYTES = 0.015 * GIB
HYBRID_GRAPH_BYTES = 0.023 * GIB
HYBRID_GRAPHS_BASE_BYTES = 0.05 * GIB
DRAFTER_GRAPHS_BYTES = 0.08 * GIB
EXPERT_GRAPHS_FACTOR = 1.15
# With prefix caching, GDN prefill keeps a workspace, and so many of a layer's states per sequence.
GDN_WORKSPACE_BYTES = 0.07 * GIB
GDN_STATES_PER_SEQUENCE = 1.4
FLOAT32_BYTES = 4


def _captured_sizes(deployment: Deployment) -> float:
    """Counts the batch sizes with a graph: 1, 2 and 4, each 8th up to 256, and then each 16th."""
    config = deployment.spec.engine.get("compilation_config", {})
    if isinstance(listed := config.get("cudagraph_capture_sizes"), list):
        return len(listed)
    rows = min(2 * deployment.max_num_seqs * (1 + deployment.drafts), MAX_GRAPH_ROWS)
    return 3 + min(rows, 256) / 8 + max(rows - 256, 0) / 16


def graph_bytes(deployment: Deployment) -> float:
    engine, model = deployment.spec.engine, deployment.model
    mode = str(engine.get("compilation_config", {}).get("cudagraph_mode", "")).upper()
    if engine.get("enforce_eager") or mode == "NONE":
        return 0
    size = GRAPH_BYTES * _captured_sizes(deployment)
    if "gdn" in model.layer_kinds():
        size = HYBRID_GRAPHS_BASE_BYTES + HYBRID_GRAPH_BYTES * _captured_sizes(deployment)
    if deployment.spec.features.has_drafter:
        size += DRAFTER_GRAPHS_BYTES
    if model.has_experts:
        size *= EXPERT_GRAPHS_FACTOR
    is_piecewise = mode == "PIECEWISE" or "P65" in deployment.patches
    return size * PIECEWISE_GRAPHS_FRACTION if is_piecewise else size


def _gdn_workspace_bytes(deployment: Deployment) -> float:
    if "gdn" not in deployment.model.layer_kinds() or not deployment.prefix_caching:
        return 0
    _, num_heads, key_size, value_size = deployment.model.gdn()
    state_bytes = FLOAT32_BYTES * num_heads * key_size * value_size
    return GDN_WORKSPACE_BYTES + GDN_STATES_PER_SEQUENCE * deployment.max_num_seqs * state_bytes


def _expert_workspace_bytes(deployment: Deployment) -> float:
    """Returns the two buffers that a full step's experts write into."""
    if not deployment.model.has_experts:
        return 0
    _, experts_per_token, width = deployment.model.experts()
    hidden_size = deployment.model.size("hidden_size")
    columns = max(width, hidden_size) + max(2 * width, hidden_size)
    rows = deployment.max_num_batched_tokens * experts_per_token
    return rows * columns * deployment.dtype_bytes


def workspace_bytes(deployment: Deployment) -> float:
    """Returns what the GDN layers and the experts keep between steps."""
    return _gdn_workspace_bytes(deployment) + _expert_workspace_bytes(deployment)
