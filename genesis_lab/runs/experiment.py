"""The base of every study's experiment."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import Field, ValidationInfo

from genesis_lab.runs import loader
from genesis_lab.schema import Section, snake_case

_RECORDED = "recorded"


def is_recorded(info: ValidationInfo) -> bool:
    """Tells a validator that the keys come from a run folder.

    Those were checked on the machine that ran them, whose patches and vLLM may differ from ours.
    """
    return info.context == _RECORDED


class Experiment(Section):
    # Keys that may change when a run resumes, since they do not change what a trial is.
    FREE_KEYS: ClassVar[set[str]] = {"title", "timeout_seconds"}
    # In an experiment without `study`, any of these keys selects this study.
    IDENTIFYING_KEYS: ClassVar[set[str]] = set()

    study: str
    title: str = Field("", max_length=200)

    @classmethod
    def superseded_keys(cls, overrides: set[str]) -> set[str]:
        """Returns the other keys that these overrides make stale."""
        return set()

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any], /, **overrides: Any) -> Self:
        """Validates the keys. An override replaces its key, unless it is None."""
        stale = cls.superseded_keys({key for key, value in overrides.items() if value is not None})
        kept = {key: value for key, value in keys.items() if snake_case(key) not in stale}
        return loader.checked(cls, kept, overrides)

    @classmethod
    def from_header(cls, header: Mapping[str, Any], /, **overrides: Any) -> Self:
        """Reads the experiment in a `run.json`, whether or not it could run on this machine."""
        return loader.checked(cls, header["experiment"], overrides, context=_RECORDED)

    @property
    def default_folder_name(self) -> str:
        """The run folder's name when the experiment has no file to be named after."""
        return self.study

    def saved_keys(self) -> dict[str, Any]:
        """Returns the keys as `run.json` holds them."""
        return self.model_dump(mode="json")

    def comparable_keys(self) -> dict[str, Any]:
        """Returns the keys that could explain a difference between two runs."""
        return {key: value for key, value in self.saved_keys().items() if key != "title"}
