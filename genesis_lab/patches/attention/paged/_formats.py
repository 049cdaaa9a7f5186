"""Which format of ours a value of `--kv-cache-dtype` means."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

_QUANTISED = {
    "fp8": "fp8_e4m3",
    "fp8_e4m3": "fp8_e4m3",
    "fp8_e5m2": "fp8_e5m2",
    "int8_per_token_head": "int8_per_token_head",
}
_16_BIT = ("bfloat16", "float16")
CACHE_DTYPES = ("auto", *_16_BIT, *_QUANTISED)


def page_format(kv_cache_dtype: str, model_dtype: "torch.dtype") -> str | None:
    """Returns the format, or None if the kernel has no loader for it."""
    name = str(model_dtype).removeprefix("torch.") if kv_cache_dtype == "auto" else kv_cache_dtype
    return name if name in _16_BIT else _QUANTISED.get(name)
