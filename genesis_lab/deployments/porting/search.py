"""Tries edits until reading the result back gives the target."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from genesis_lab.deployments.launches.compose_file import as_text
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.deployments.porting import spellings
from genesis_lab.deployments.porting.settings import flag_words
from genesis_lab.deployments.porting.target import Difference, Target, leaves
from genesis_lab.errors import InputError

MAX_EDITS_PER_SETTING = 40
# What is edited: a compose service, or the text of a file.
Edited = TypeVar("Edited")


class Search(ABC, Generic[Edited]):
    """Holds the best edit so far, what it starts, and how that differs from the target."""

    def __init__(self, unedited: Edited, target: Target) -> None:
        self.target = target
        self.best = unedited
        self.launch = self._read(unedited)
        self.differences = self._differences(self.launch)

    @abstractmethod
    def _read(self, edited: Edited) -> Launch:
        """Returns what it starts. Raises InputError if the edit has broken it."""

    @abstractmethod
    def _replace_each(self, name: str, pattern: str, new: str) -> Iterator[Edited]:
        """Yields the best with one match replaced at a time, those near the name first."""

    @abstractmethod
    def _whole_edits(self, difference: Difference) -> Iterator[Edited]:
        """Yields the best with the whole setting replaced, removed or added."""

    def _differences(self, launch: Launch) -> set[Difference]:
        return self.target.differences(launch)

    def _take_first(self, difference: Difference, candidates: Iterable[Edited]) -> None:
        """Takes the first candidate that removes this difference, and adds no other."""
        for edited in itertools.islice(candidates, MAX_EDITS_PER_SETTING):
            if difference not in self.differences:
                return
            try:
                launch = self.launch if edited == self.best else self._read(edited)
            except InputError:
                continue
            differences = self._differences(launch)
            if differences <= self.differences - {difference}:
                self.best, self.launch, self.differences = edited, launch, differences

    def _replace_value(self, name: str, old: Any, new: Any) -> Iterator[Edited]:
        if old not in (None, "") and spellings.needs_no_quotes(new):
            yield from self._replace_each(name, spellings.of_value(old), as_text(new))

    def _negate_flag(self, name: str, old: bool, new: bool) -> Iterator[Edited]:
        old_flag, new_flag = ("".join(flag_words(name, value)) for value in (old, new))
        if old_flag and new_flag:
            yield from self._replace_each(name, re.escape(old_flag), new_flag)

    def _value_edits(self, difference: Difference) -> Iterator[Edited]:
        """Changes a value where it is written, which keeps a `${NAME:-default}` around it."""
        kind, name, keys = difference
        launch, target = self.launch, self.target
        if kind == "image":
            yield from self._replace_value("image", launch.image, target.image)
        elif kind == "variable" and name in target.variables:
            old_text, new_text = launch.environment.get(name), target.variables[name]
            yield from self._replace_value(name, old_text, new_text)
        elif name == "speculative_config" and name not in target.engine:
            # Scripts that have a knob for the number of drafts take zero for none.
            drafts = leaves(launch.engine.get(name)).get(("num_speculative_tokens",))
            yield from self._replace_value("spec", drafts, 0)
        elif kind == "option" and name in target.engine:
            old, new = (
                leaves(engine.get(name)).get(keys) for engine in (launch.engine, target.engine)
            )
            if isinstance(old, bool) and isinstance(new, bool) and not keys:
                yield from self._negate_flag(name, old, new)
            elif new is not None:
                yield from self._replace_value((name, *keys)[-1], old, new)

    def run(self) -> None:
        """Mends what it can. New settings are added in the target's order."""
        names = [*self.target.engine, *self.target.variables]
        ranks = {name: rank for rank, name in enumerate(names)}
        for edits in self._value_edits, self._whole_edits:
            for difference in sorted(self.differences, key=lambda d: (ranks.get(d.name, -1), d)):
                self._take_first(difference, edits(difference))
