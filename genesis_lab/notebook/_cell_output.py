"""A cell's output that can be rewritten after the cell has run."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from IPython.display import display

from genesis_lab.report.blocks import Block


@dataclass(frozen=True, repr=False)
class _TrackedBlock(Block):
    on_display: Callable[[], None] = field(kw_only=True, compare=False)

    def _ipython_display_(self) -> None:
        self.on_display()


class CellOutput:
    """One section of a page, in every cell that has shown it."""

    def __init__(self) -> None:
        self._display_id = uuid.uuid4().hex
        self._is_displayed = False

    def track(self, block: Block) -> Block:
        """Returns the block, such that `update` rewrites any cell that displays it."""
        return _TrackedBlock(
            block.text, block.markup, block.is_empty, on_display=lambda: self.show(block)
        )

    def show(self, block: Block) -> None:
        """Displays the block in the cell that is running."""
        self._is_displayed = True
        self._send(block, update=False)

    def update(self, block: Block) -> None:
        """Rewrites every cell that has shown this section."""
        if self._is_displayed:
            self._send(block, update=True)

    def _send(self, block: Block, *, update: bool) -> None:
        display(block, display_id=self._display_id, update=update)  # type: ignore[no-untyped-call]
