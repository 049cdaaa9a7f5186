"""Reads an experiment's keys from a file, a shipped name or a dict, and validates them."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from genesis_lab import yaml_file
from genesis_lab.errors import InputError, unknown
from genesis_lab.runs import paths
from genesis_lab.schema import Section, snake_case

Source = str | Path | Mapping[str, Any]
Schema = TypeVar("Schema", bound=Section)


def checked(
    schema: type[Schema],
    keys: Mapping[str, Any],
    overrides: Mapping[str, Any],
    context: object = None,
) -> Schema:
    """Validates the keys with the overrides on top. Overrides that are None are not applied."""
    overrides = {key: value for key, value in overrides.items() if value is not None}
    kept = {key: value for key, value in keys.items() if snake_case(key) not in overrides}
    try:
        return schema.model_validate(kept | overrides, context=context)
    except ValidationError as error:
        # Never the offending value itself, which could be a secret.
        problem = error.errors()[0]
        place = ".".join(
            str(part + 1 if isinstance(part, int) else part) for part in problem["loc"]
        )
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "literal_error":
            choices = problem["ctx"]["expected"].split("'")[1::2]
            message = str(unknown("value", str(problem["input"]), choices))
        elif problem["type"] == "model_type":
            message = "expected keys with values"
        raise InputError(f"{place}: {message}" if place else message) from None


def _as_plain_value(value: object) -> object:
    """Converts what a notebook's cell may hold and a YAML file cannot."""
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value[: yaml_file.MAX_VALUES])
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not text, a number, a list or a dict")


def _plain_copy(keys: Mapping[str, Any]) -> Any:
    try:
        text = json.dumps(keys, default=_as_plain_value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{error}.") from None
    if len(text) > yaml_file.MAX_BYTES:
        raise InputError(f"it is larger than {yaml_file.MAX_BYTES // 1024} KiB.")
    return json.loads(text)


@contextlib.contextmanager
def opened(source: Source) -> Iterator[dict[str, Any]]:
    """Yields the experiment's keys. An InputError from inside the block names the source."""
    if isinstance(source, list | tuple | set):
        raise InputError("an experiment is a file, a shipped name or a dict, and not a list.")
    located = source if isinstance(source, Mapping) else paths.find_experiment(source)
    try:
        keys = yaml_file.read(located) if isinstance(located, Path) else _plain_copy(located)
        if not isinstance(keys, dict):
            raise InputError("an experiment is a mapping of keys such as `model` and `patches`")
        yield keys
    except InputError as error:
        name = "experiment" if isinstance(source, Mapping) else source
        raise InputError(f"{name}: {error}") from None
