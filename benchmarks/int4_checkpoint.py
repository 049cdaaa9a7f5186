"""Rounds a 16-bit checkpoint to INT4, and saves it in one of the formats that people download.

    python benchmarks/int4_checkpoint.py HuggingFaceTB/SmolLM2-135M-Instruct runs/smollm2-int4

Weights are rounded to nearest, with none of the search that those formats' own tools do.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file

# By format, whether it has zero points.
FORMATS = {
    "gptq": False,
    "awq": True,
    "auto-round": False,
    "compressed-tensors": False,
    "compressed-tensors, asymmetric": True,
}
AWQ_NIBBLE_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


class Rounded(NamedTuple):
    # [outputs, inputs], from 0 to 15.
    codes: torch.Tensor
    # Both [outputs, groups].
    scales: torch.Tensor
    zeros: torch.Tensor

    def plain(self) -> torch.Tensor:
        """Returns the float32 weights that the codes stand for."""
        groups = self.codes.view(*self.scales.shape, -1)
        return ((groups - self.zeros[..., None]) * self.scales[..., None].float()).flatten(1)


def round_weight(weight: torch.Tensor, format_: str, group_size: int) -> Rounded:
    """A `group_size` of -1 gives each output one scale."""
    groups = weight.float().unflatten(1, (-1, group_size) if group_size > 0 else (1, -1))
    low, high = groups.amin(2).clamp(max=0), groups.amax(2).clamp(min=0)
    zeros = torch.full_like(low, 8)
    if FORMATS[format_]:
        scales = ((high - low) / 15).to(weight.dtype)
        zeros = (-low / scales).nan_to_num(0).round().clamp(0, 15)
    elif format_ == "auto-round":
        # It gives the largest weight the code -8, so half of its scales are negative.
        scales = (torch.where(high > -low, high, low) / -8).to(weight.dtype)
    else:
        scales = (torch.maximum(high, -low) / 7.5).to(weight.dtype)
    codes = ((groups / scales[..., None]).nan_to_num(0).round() + zeros[..., None]).clamp(0, 15)
    return Rounded(codes.flatten(1).int(), scales, zeros.int())


def _pack(codes: torch.Tensor, order: Any = slice(None)) -> torch.Tensor:
    """Packs the last dimension, eight codes to a word."""
    nibbles = codes.unflatten(-1, (-1, 8))[..., order].flatten(-2).to(torch.uint8)
    return (nibbles[..., 0::2] | nibbles[..., 1::2] << 4).contiguous().view(torch.int32)


def stored_tensors(rounded: Rounded, format_: str) -> dict[str, torch.Tensor]:
    """Returns a layer's tensors by the last part of their names."""
    codes, scales, zeros = rounded
    if format_.startswith("compressed-tensors"):
        tensors = {
            "weight_packed": _pack(codes),
            "weight_scale": scales,
            "weight_shape": torch.tensor(codes.shape),
        }
        if FORMATS[format_]:
            tensors["weight_zero_point"] = _pack(zeros.T).T
    elif format_ == "awq":
        tensors = {
            "qweight": _pack(codes.T, AWQ_NIBBLE_ORDER),
            "qzeros": _pack(zeros.T, AWQ_NIBBLE_ORDER),
            "scales": scales.T,
        }
    else:
        # GPTQ stores each zero point less one.
        tensors = {"qweight": _pack(codes).T, "qzeros": _pack(zeros.T - 1), "scales": scales.T}
    return {name: tensor.contiguous() for name, tensor in tensors.items()}


def quantization_config(format_: str, group_size: int) -> dict[str, Any]:
    if format_.startswith("compressed-tensors"):
        weights = {"num_bits": 4, "type": "int", "symmetric": not FORMATS[format_]}
        weights |= (
            {"strategy": "group", "group_size": group_size}
            if group_size > 0
            else {"strategy": "channel"}
        )
        return {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            "ignore": ["lm_head"],
        }
    own_keys: dict[str, dict[str, Any]] = {
        "gptq": {"sym": True, "desc_act": False},
        "awq": {"zero_point": True, "version": "gemm"},
        "auto-round": {"sym": True, "data_type": "int", "packing_format": "auto_round:auto_gptq"},
    }
    return {"quant_method": format_, "bits": 4, "group_size": group_size} | own_keys[format_]


def find_folder(model: str) -> Path:
    from huggingface_hub import hf_hub_download

    if Path(model).is_dir():
        return Path(model)
    name, _, revision = model.partition("@")
    files = "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"
    paths = [hf_hub_download(name, file, revision=revision or None) for file in files]
    return Path(paths[0]).parent


def write(model: str, target: Path, format_: str = "auto-round", group_size: int = 64) -> Path:
    """Writes the model to the folder `target`, with each `*_proj` layer rounded."""
    source = find_folder(model)
    target.mkdir(parents=True, exist_ok=True)
    for file in source.glob("tokenizer*"):
        shutil.copyfile(file, target / file.name)
    tensors = load_file(source / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        stored = stored_tensors(round_weight(tensors.pop(name), format_, group_size), format_)
        tensors |= {name.removesuffix("weight") + part: tensor for part, tensor in stored.items()}
    save_file(tensors, target / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    config["quantization_config"] = quantization_config(format_, group_size)
    (target / "config.json").write_text(json.dumps(config, indent=1))
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="NAME[@COMMIT] or a folder, with one model.safetensors")
    parser.add_argument("target", type=Path)
    parser.add_argument("--format", choices=list(FORMATS), default="auto-round")
    parser.add_argument("--group-size", type=int, choices=(32, 64, 128, -1), default=64)
    arguments = parser.parse_args()
    write(arguments.model, arguments.target, arguments.format, arguments.group_size)


if __name__ == "__main__":
    main()
