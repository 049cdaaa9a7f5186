"""A vLLM worker extension for timing prefill on dummy weights."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from vllm.model_executor.model_loader import dummy_loader

from genesis_lab.overlay.hooks import around


@around(dummy_loader, "initialize_single_dummy_weight")
def _with_random_codes(stock: Callable[..., None], weight: torch.Tensor, name: str) -> None:
    """vLLM leaves INT4 codes at 0, and a GPU multiplies constants at a higher clock."""
    if weight.dtype == torch.int32 and "qweight" in name:
        # Without the code 0 a weight's mean is 0, as a real one's is.
        for rows in weight.data.view(torch.uint8).flatten().split(2**26):
            rows.random_(1, 16).add_(torch.empty_like(rows).random_(1, 16), alpha=16)
    else:
        stock(weight, name=name)


class Extension:
    def start_kernel_trace(self) -> None:
        self._kernel_trace = torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CUDA]
        )
        self._kernel_trace.start()

    def stop_kernel_trace(self) -> dict[str, Any]:
        """Returns each kernel's milliseconds, the longest first."""
        torch.cuda.synchronize()
        self._kernel_trace.stop()
        nanoseconds: Counter[str] = Counter()
        for event in self._kernel_trace.profiler.kineto_results.events():
            if event.device_type() == torch.autograd.DeviceType.CUDA:
                nanoseconds[event.name()[:60]] += event.duration_ns()
        return {name: round(total / 1e6, 2) for name, total in nanoseconds.most_common()}
