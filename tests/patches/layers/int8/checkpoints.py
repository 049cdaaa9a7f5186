"""A two-layer model in each INT4 format, small enough for Triton's interpreter."""

import json

from benchmarks import int4_checkpoint
from genesis_lab.server import synthetic, synthetic_configs, synthetic_weights

CONFIG = synthetic_configs.TINY_DENSE | {
    "dtype": "float16",
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_attention_heads": 2,
    "head_dim": 64,
}


def write(folder, format_, group_size, **changes):
    """Writes the 16-bit model to `folder / "plain"`, and returns the folder of the INT4 one."""
    plain = folder / "plain"
    plain.mkdir()
    config = CONFIG | changes
    (plain / "config.json").write_text(json.dumps(config))
    synthetic_weights.write(plain, config)
    for file in synthetic.folder(synthetic.TINY).glob("tokenizer*"):
        (plain / file.name).write_bytes(file.read_bytes())
    return int4_checkpoint.write(str(plain), folder / "int4", format_, group_size)
