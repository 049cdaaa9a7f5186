"""What one worker has loaded, for a patch to say whether it applies.

Classes are named as in `depends_on` and never imported: an import can need a GPU.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

# A layer holds a quantisation method, which holds a kernel, which may hold a fallback.
_KERNEL_PACKAGES = (
    "vllm.model_executor.kernels.",
    "vllm.model_executor.layers.fused_moe.",
    "vllm.model_executor.layers.quantization.",
)


def is_instance(candidate: object, *class_names: str) -> bool:
    """Works as `isinstance` does, for classes named "module:Class" where they are defined."""
    bases = (f"{base.__module__}:{base.__qualname__}" for base in type(candidate).__mro__)
    return any(base in class_names for base in bases)


def type_names(instances: Iterable[object]) -> str:
    """Returns the distinct names of their classes, for a message."""
    return ", ".join(sorted({type(instance).__name__ for instance in instances}))


def _walk_kernels(owner: object, seen: set[int]) -> Iterator[Any]:
    """Yields the kernel objects that `owner` holds, at any depth, and adds them to `seen`."""
    for member in getattr(owner, "__dict__", {}).values():
        if id(member) not in seen and type(member).__module__.startswith(_KERNEL_PACKAGES):
            seen.add(id(member))
            yield member
            yield from _walk_kernels(member, seen)


@dataclass(frozen=True)
class LoadedModel:
    """The argument of a patch's `why_inapplicable`."""

    # This worker's part of the model, and then of the drafter if it has one.
    models: tuple["torch.nn.Module", ...]
    vllm_config: Any
    # The ids of the patches that are installed.
    patch_ids: tuple[str, ...] = ()

    @cached_property
    def modules(self) -> list["torch.nn.Module"]:
        return [module for model in self.models for module in model.modules()]

    @cached_property
    def _kernels(self) -> list[Any]:
        seen = {id(module) for module in self.modules}
        return [member for module in self.modules for member in _walk_kernels(module, seen)]

    def layers(self, *class_names: str) -> list["torch.nn.Module"]:
        """Returns the torch modules of these classes."""
        return [module for module in self.modules if is_instance(module, *class_names)]

    def kernels(self, *class_names: str) -> list[Any]:
        """Returns the objects of these classes that vLLM chose for linear layers and experts."""
        return [kernel for kernel in self._kernels if is_instance(kernel, *class_names)]

    @property
    def linear_kernels(self) -> list[Any]:
        """The kernels of every quantised linear layer. They have no common base class."""
        return [
            kernel
            for kernel in self._kernels
            if type(kernel).__module__.startswith("vllm.model_executor.kernels.linear.")
            and type(kernel).__name__.endswith("Kernel")
        ]

    @property
    def expert_kernels(self) -> list[Any]:
        """The kernels of every mixture of experts."""
        return self.kernels("vllm.model_executor.layers.fused_moe.modular_kernel:FusedMoEExperts")
