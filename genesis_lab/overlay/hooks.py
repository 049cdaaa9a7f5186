"""Changing one method of vLLM in memory."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

Wrapper = TypeVar("Wrapper", bound=Callable[..., Any])


def around(owner: Any, name: str) -> Callable[[Wrapper], Wrapper]:
    """Route `owner.name` through the decorated function, which gets the original first."""

    def decorate(wrapper: Wrapper) -> Wrapper:
        stock = getattr(owner, name)

        @functools.wraps(stock)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(stock, *args, **kwargs)

        setattr(owner, name, wrapped)
        return wrapper

    return decorate
