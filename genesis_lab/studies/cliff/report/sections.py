"""What `cliff.ipynb` gets."""

from matplotlib.axes import Axes

from genesis_lab.report.blocks import Block
from genesis_lab.report.sections import Sections
from genesis_lab.report.style import Picture
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.report import cliff_map, page


class Cliff(Sections[CliffRun]):
    def figure(self, ax: Axes | None = None) -> Picture:
        """Draws every setting's probes. Without `ax`, it is also saved in the run's `figures/`."""
        return self._picture(cliff_map.draw(self._run, ax=ax), "cliff", ax)

    def setup(self) -> Block:
        """Shows what was measured, where, and with which flags."""
        return self._block(page.setup(self._run))

    def answer(self) -> Block:
        """Shows each arm's best setting, and how the others failed."""
        return self._block(page.answer(self._run))

    def edges(self) -> Block:
        """Shows the longest served and the shortest failing length, per setting and ceiling."""
        return self._block(page.edges(self._run))

    def memory(self) -> Block:
        """Shows what each setting's server logged about its memory."""
        return self._block(page.memory(self._run))

    def probes(self) -> Block:
        """Shows every boot and request, with its outcome."""
        return self._block(page.probes(self._run))

    def receipts(self) -> Block:
        """Shows how often each arm's patches ran."""
        return self._block(page.receipts(self._run))

    def failures(self) -> Block:
        """Shows the boots that failed for a reason other than memory."""
        return self._block(page.failures(self._run))

    def real_use(self) -> Block:
        """Shows the probes of real use and the soak, at each arm's best setting."""
        return self._block(page.real_use(self._run))
