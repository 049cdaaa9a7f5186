"""Checks the fields of a declaration, so that a mistake is named where it was made."""

import functools
import inspect
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Generic, TypeVar

from genesis_lab.errors import InputError, nearest

Argument = TypeVar("Argument")
Declaration = TypeVar("Declaration")
Result = TypeVar("Result")


class UnknownFactError(InputError):
    """A patch's function read an attribute that its argument does not have."""


def describe_exception(error: BaseException) -> str:
    """Returns one line for an error in a patch's code, with the place where it was raised."""
    if isinstance(error, InputError):
        return str(error).removesuffix(".")
    description = f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    # Python's import machinery has no source files, and is never the place of the mistake.
    if not frames or frames[-1].filename.startswith("<"):
        return description
    return f"{description} ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"


def _list_alternatives(name: str, known: list[str], noun: str) -> str:
    listing = f"The {noun} are: {', '.join(known)}."
    match = nearest(name, known)
    return f"The nearest match is {match!r}. {listing}" if match else listing


def naming_unknown_fields(cls: type[Declaration]) -> type[Declaration]:
    """Makes a dataclass raise an InputError for a misspelt field. Its signature stays as it is."""
    dataclass_init = cls.__init__
    fields = list(inspect.signature(cls).parameters)

    @functools.wraps(dataclass_init)
    def checked_init(self: Declaration, *args: object, **kwargs: object) -> None:
        for name in kwargs:
            if name not in fields:
                alternatives = _list_alternatives(name, fields, "fields")
                raise InputError(f"{cls.__name__} has no field {name!r}. {alternatives}")
        dataclass_init(self, *args, **kwargs)

    cls.__init__ = checked_init  # type: ignore[method-assign, assignment]
    return cls


class FieldChecker:
    """Checks and normalises the fields of one frozen dataclass while it is being built."""

    def __init__(self, declaration: Any, label: str) -> None:
        self._declaration = declaration
        self._label = label

    def error(self, field: str, expected: str) -> InputError:
        value = getattr(self._declaration, field)
        return InputError(f"{self._label}: `{field}` must be {expected}, not {value!r:.60}.")

    def set(self, field: str, value: Any) -> None:
        object.__setattr__(self._declaration, field, value)

    def check_type(self, field: str, field_type: type, expected: str) -> None:
        if not isinstance(getattr(self._declaration, field), field_type):
            raise self.error(field, expected)

    def check_function(self, field: str, *parameters: str) -> None:
        """Checks that the field can be called with one positional argument per parameter."""
        function = getattr(self._declaration, field)
        expected = f"a function that can be called as {field}({', '.join(parameters)})"
        try:
            inspect.signature(function).bind(*parameters)
        except TypeError:
            raise self.error(field, expected) from None
        except ValueError:
            pass  # Some built-ins, such as `int`, have no signature.

    def make_tuple(self, field: str, item_type: type, expected: str) -> None:
        """Turns a list into a tuple, and likewise one item, which is a tuple without its comma."""
        value = getattr(self._declaration, field)
        if isinstance(value, item_type):
            value = (value,) if value else ()
        if not isinstance(value, Iterable):
            raise self.error(field, expected)
        items = tuple(value)
        if not all(isinstance(item, item_type) for item in items):
            raise self.error(field, expected)
        self.set(field, items)


class GuardedFunction(Generic[Argument, Result]):
    """A patch's function of some facts. Whatever it raises becomes an InputError that names it."""

    def __init__(self, function: Callable[[Argument], Result], label: str) -> None:
        # `dataclasses.replace` passes on a function that is guarded under another patch's id.
        if isinstance(function, GuardedFunction):
            function = function._function
        self._function: Callable[[Argument], Result] = function
        self._label = label

    def __call__(self, facts: Argument) -> Result:
        try:
            return self._function(facts)
        except Exception as error:
            if isinstance(error, AttributeError) and error.obj is facts:
                known = [name for name in dir(facts) if not name.startswith("_")]
                alternatives = _list_alternatives(str(error.name), known, "facts")
                raise UnknownFactError(
                    f"{self._label} reads the unknown fact {error.name!r}. {alternatives}"
                ) from None
            raise InputError(f"{self._label} raised {describe_exception(error)}.") from error

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GuardedFunction) and self._function == other._function

    def __hash__(self) -> int:
        return hash(self._function)
