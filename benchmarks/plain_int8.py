"""A vLLM worker extension that rounds each row of Marlin's input to INT8, and does nothing else."""

from collections.abc import Callable
from typing import Any

import torch
import vllm._custom_ops  # noqa: F401

from genesis_kernels.int8.reference import round_rows
from genesis_lab.overlay.hooks import around


@around(torch.ops._C, "marlin_gemm")
def _rounded(stock: Callable[..., torch.Tensor], x: torch.Tensor, *args: Any) -> torch.Tensor:
    return stock(round_rows(x.float()).to(x.dtype), *args)


class Extension:
    """vLLM needs a class to name. Importing this module has done the work."""
