"""All that another package needs to declare a patch. See docs/writing-a-patch.md."""

from genesis_lab.catalogue.declaration import Patch, Tunable, number, switch
from genesis_lab.catalogue.loaded_model import LoadedModel
from genesis_lab.catalogue.traffic import Traffic
from genesis_lab.overlay.engagement import count
from genesis_lab.overlay.hooks import around

__all__ = ["LoadedModel", "Patch", "Traffic", "Tunable", "around", "count", "number", "switch"]
