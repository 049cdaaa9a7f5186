"""What `optimize.ipynb` gets."""

from functools import cached_property

from matplotlib.axes import Axes

from genesis_lab.report.blocks import Block
from genesis_lab.report.sections import Sections
from genesis_lab.report.style import Picture
from genesis_lab.studies.optimize.report import page, trade_offs
from genesis_lab.studies.optimize.report.results import Results
from genesis_lab.studies.optimize.run import OptimizeRun


class Optimize(Sections[OptimizeRun]):
    @cached_property
    def _results(self) -> Results:
        return Results(self._run)

    def figure(self, ax: Axes | None = None) -> Picture:
        """Draws speed against context and quality. Without `ax`, it is also saved in the run."""
        return self._picture(trade_offs.draw(self._results, ax), "optimize", ax)

    def setup(self) -> Block:
        """Shows the user's config, the needs and the choices."""
        return self._block(page.setup(self._results))

    def answer(self) -> Block:
        """Shows the winner with its changes and its proof, or says that nothing won."""
        return self._block(page.answer(self._results))

    def to_paste(self) -> Block:
        """Shows the result in a few lines, for a thread."""
        return self._block(page.to_paste(self._results))

    def confirmation(self) -> Block:
        """Shows the contenders' fresh boots, by workload."""
        return self._block(page.confirmation(self._results))

    def checks(self) -> Block:
        """Shows each check of each config, and every death."""
        return self._block(page.checks(self._results))

    def tried(self) -> Block:
        """Shows every config, in the order in which it was first booted."""
        return self._block(page.tried(self._results))
