"""What one worker has loaded, for a patch to say whether it applies.

Classes are named as in `depends_on` and never imported: an import can need a GPU.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

# A layer holds a quantisation method, which holds a kernel, which may hold a fallback.
_KERNEL_PACKAGES = (
    "vllm.model_executor.kernels.",
    "vllm.model_executor.layers.fused_moe.",
    "vllm.model_executor.layers.quantization.",
)


def is_instance(candidate: Any, *class_names: str) -> bool:
    """As `isinstance`, for classes named "module:Class" by the module that defines them."""
    bases = (f"{base.__module__}:{base.__qualname__}" for base in type(candidate).__mro__)
    return any(base in class_names for base in bases)


def type_names(instances: Iterable[Any]) -> str:
    return ", ".join(sorted({type(instance).__name__ for instance in instances}))


def _kernel_objects(owner: Any, seen: set[int]) -> Iterator[Any]:
    for held in getattr(owner, "__dict__", {}).values():
        if id(held) not in seen and type(held).__module__.startswith(_KERNEL_PACKAGES):
            seen.add(id(held))
            yield held
            yield from _kernel_objects(held, seen)


@dataclass(frozen=True)
class LoadedModel:
    # This worker's part of the model, and then of the drafter if it has one.
    models: tuple[Any, ...]
    vllm_config: Any
    # The ids of the patches that are installed.
    patch_ids: tuple[str, ...] = ()

    @cached_property
    def modules(self) -> list[Any]:
        return [module for model in self.models for module in model.modules()]

    @cached_property
    def _kernels(self) -> list[Any]:
        seen = {id(module) for module in self.modules}
        return [held for module in self.modules for held in _kernel_objects(module, seen)]

    def layers(self, *class_names: str) -> list[Any]:
        """The torch modules of these classes."""
        return [module for module in self.modules if is_instance(module, *class_names)]

    def kernels(self, *class_names: str) -> list[Any]:
        """The objects of these classes that vLLM chose to run linear layers and experts."""
        return [kernel for kernel in self._kernels if is_instance(kernel, *class_names)]

    @property
    def linear_kernels(self) -> list[Any]:
        """Those of every quantised linear layer. They have no common base class."""
        return [
            kernel
            for kernel in self._kernels
            if type(kernel).__module__.startswith("vllm.model_executor.kernels.linear.")
            and type(kernel).__name__.endswith("Kernel")
        ]

    @property
    def expert_kernels(self) -> list[Any]:
        return self.kernels("vllm.model_executor.layers.fused_moe.modular_kernel:FusedMoEExperts")
