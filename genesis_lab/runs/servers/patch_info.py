"""What a report needs to know of a patch, so that a run opens where its patches are missing."""

from dataclasses import dataclass

from genesis_lab.catalogue.declaration import Patch


@dataclass(frozen=True)
class PatchInfo:
    """The defaults stand for a patch that is neither installed nor described in the run."""

    exact: bool = True
    at_boot: bool = False
    counts: str = "calls"
    applies_when: str = "its author says so"

    @classmethod
    def from_patch(cls, patch: Patch) -> "PatchInfo":
        return cls(patch.exact, patch.at_boot, patch.counts, patch.applies_when)
