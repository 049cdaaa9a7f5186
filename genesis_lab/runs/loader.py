"""The one loader of experiments: a file or a shipped name, with overrides on top."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from genesis_lab import shipped, yaml_file
from genesis_lab.errors import InputError, unknown
from genesis_lab.schema import Section, snake_case
from genesis_lab.studies.ablation.experiment import AblationExperiment

STUDIES = ("ablation", "cliff", "tuning")
# In a file that names no study, any of these keys does.
TELLING_KEYS = {
    "tuning": {"kernel", "grid", "formats", "rows", "contexts"},
    "cliff": {"utilisation", "cache_gib", "target", "ceilings"},
}
Schema = TypeVar("Schema", bound=Section)


def locate(source: str | Path) -> Path:
    path = Path(source).expanduser()
    named = {file.stem: file for file in shipped.EXPERIMENTS.glob("*.yaml")}
    if path.is_file():
        return path
    if str(source).lower() in named:
        return named[str(source).lower()]
    if path.exists():
        return path
    beside = [str(file) for file in path.parent.glob("*.y*ml")]
    raise unknown("experiment", str(source), [*named, *beside])


def checked(schema: type[Schema], keys: Mapping[str, Any], changes: Mapping[str, Any]) -> Schema:
    """Changes that are None are not applied."""
    changes = {key: value for key, value in changes.items() if value is not None}
    kept = {key: value for key, value in keys.items() if snake_case(key) not in changes}
    try:
        return schema.model_validate(kept | changes)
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


def with_arms(
    schema: type[Schema], keys: Mapping[str, Any], overrides: Mapping[str, Any]
) -> Schema:
    """The override `patches` replaces all of the file's arms."""
    if overrides.get("patches") is not None:
        stale = ("arms", "baseline", "title", "design", "factors")
        keys = {key: value for key, value in keys.items() if snake_case(key) not in stale}
    return checked(schema, keys, overrides)


def validated(
    keys: Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> AblationExperiment:
    return with_arms(AblationExperiment, keys, overrides or {})


@contextlib.contextmanager
def opened(source: str | Path) -> Iterator[dict[str, Any]]:
    """The file's keys. An InputError from inside the block names the file."""
    path = locate(source)
    try:
        keys = yaml_file.read(path)
        if not isinstance(keys, dict):
            raise InputError("an experiment is a mapping of keys such as `model` and `patches`")
        yield keys
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def study_of(keys: Mapping[str, Any]) -> str:
    named = {snake_case(key): value for key, value in keys.items()}
    told = (study for study, telling in TELLING_KEYS.items() if telling & {*named})
    study = str(named.get("study") or next(told, "ablation"))
    if (found := study.strip().lower()) not in STUDIES:
        raise InputError(f"study: {unknown('value', study[:40], STUDIES)}")
    return found


def require_study(keys: Mapping[str, Any], wanted: str) -> None:
    if (found := study_of(keys)) != wanted:
        raise InputError(f"its study is {found}, not {wanted}; {found}.ipynb runs it.")


def load(source: str | Path, **overrides: Any) -> AblationExperiment:
    with opened(source) as keys:
        require_study(keys, "ablation")
        return validated(keys, overrides)
