"""Changing one method of vLLM, or one launch of a kernel, in memory."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Wrapper = TypeVar("Wrapper", bound=Callable[..., Any])


def around(owner: object, name: str) -> Callable[[Wrapper], Wrapper]:
    """Routes `owner.name` through the decorated function, which gets the original first."""

    def decorate(wrapper: Wrapper) -> Wrapper:
        stock = getattr(owner, name)

        @functools.wraps(stock)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(stock, *args, **kwargs)

        setattr(owner, name, wrapped)
        return wrapper

    return decorate


def around_if_imported(module_name: str, name: str, wrapper: Callable[..., Any]) -> None:
    """Does `around` once for a function of a module, unless nothing has imported that module."""
    module = sys.modules.get(module_name)
    if module and not hasattr(getattr(module, name), "__wrapped__"):
        around(module, name)(wrapper)


@contextlib.contextmanager
def temporarily(owner: object, name: str, value: object) -> Iterator[None]:
    """Sets `owner.name` for the code inside it."""
    previous = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous)


class _WrappedKernel:
    """Stands in for a Triton kernel, and hands each launch to a wrapper."""

    def __init__(self, kernel: Any, wrapper: Callable[..., Any]) -> None:
        self._kernel = kernel
        self._wrapper = wrapper

    def __getitem__(self, grid: object) -> Callable[..., Any]:
        return functools.partial(self._wrapper, self._kernel[grid])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernel, name)


def around_launch(module: object, name: str) -> Callable[[Wrapper], Wrapper]:
    """Routes the module's launches of `name[grid](...)` through the decorated function."""

    def decorate(wrapper: Wrapper) -> Wrapper:
        setattr(module, name, _WrappedKernel(getattr(module, name), wrapper))
        return wrapper

    return decorate
