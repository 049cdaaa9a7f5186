"""Made-up configs with the structure of real ones."""

from genesis_lab.server import synthetic
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing.deployment import Deployment

HYBRID = synthetic.MODELS[synthetic.SHAPE_27B]
EXPERTS = synthetic.MODELS[synthetic.SHAPE_35B]
DENSE = {
    "num_hidden_layers": 12,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
    "max_position_embeddings": 65536,
    "hidden_act": "silu",
}
SLIDING = DENSE | {
    "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 2,
    "sliding_window": 1024,
    "head_dim": 128,
    "global_head_dim": 256,
    "num_key_value_heads": 8,
    "num_global_key_value_heads": 2,
}
TOWER = {"depth": 4, "hidden_size": 256, "intermediate_size": 1024, "spatial_merge_size": 2}
MTP = {"method": "mtp", "num_speculative_tokens": 3}


def make_deployment(config, patches=(), draft_config=None, **engine):
    return Deployment(ServerSpec("model", engine, patches=patches), config, draft_config)
