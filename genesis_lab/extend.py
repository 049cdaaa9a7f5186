"""All that another package needs to declare a patch. See docs/writing-a-patch.md."""

from genesis_lab.catalogue.declaration import Patch, Tunable, number, switch
from genesis_lab.overlay.engagement import count
from genesis_lab.overlay.hooks import around

__all__ = ["Patch", "Tunable", "around", "count", "number", "switch"]
