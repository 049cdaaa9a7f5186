"""The ways of speculating: a model's own MTP layer, or a DFlash checkpoint that the user names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError

MTP = "mtp"
DFLASH = "dflash"
DRAFTER_NAMES = {None: "no drafter", MTP: "MTP", DFLASH: "DFlash"}
# As in the recorded runs.
MTP_CONFIG = {"method": MTP, "num_speculative_tokens": 3}
MAX_BLOCK_SIZE = 64
# A drafter's key, and the key of its target that must have the same value.
_SHARED_SIZES = {
    "hidden_size": "hidden_size",
    "vocab_size": "vocab_size",
    "num_target_layers": "num_hidden_layers",
}


@dataclass(frozen=True)
class Drafter:
    """A DFlash checkpoint."""

    model: str
    config: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.config.get("dflash_config"), dict):
            raise InputError(
                f"--drafter takes a DFlash checkpoint, and {self.model} has no dflash_config."
            )
        if type(self._block_size) is not int or not 2 <= self._block_size <= MAX_BLOCK_SIZE:
            raise InputError(
                f"the drafter {self.model} has no block_size from 2 to {MAX_BLOCK_SIZE}."
            )

    @property
    def _block_size(self) -> Any:
        return self.config["dflash_config"].get("block_size", self.config.get("block_size"))

    @property
    def speculative_config(self) -> dict[str, Any]:
        # A block starts with the last accepted token, and the rest of it is drafted.
        drafts = self._block_size - 1
        return {"method": DFLASH, "model": self.model, "num_speculative_tokens": drafts}

    def check_drafts_for(self, model: str, shape: ModelShape) -> None:
        """Raises an InputError if it was trained for a model of other sizes."""
        for key, target_key in _SHARED_SIZES.items():
            own, target = self.config.get(key), shape.setting(target_key)
            if own and target and own != target:
                raise InputError(
                    f"the drafter {self.model} is for another model: its {key} is {own!r:.20}, "
                    f"and the {target_key} of {model} is {target!r:.20}."
                )
