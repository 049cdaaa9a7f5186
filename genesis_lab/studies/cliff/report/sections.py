"""What `cliff.ipynb` gets."""

from genesis_lab.report import real_use
from genesis_lab.report.blocks import Block
from genesis_lab.report.sections import Sections
from genesis_lab.report.style import Picture
from genesis_lab.studies.cliff.experiment import CliffRun
from genesis_lab.studies.cliff.report import cliff_map, page


class Cliff(Sections[CliffRun]):
    def figure(self) -> Picture:
        """The map. It is also saved in the run's `figures/`, as PNG and SVG."""
        return self._picture(cliff_map.draw(self._run), "cliff")

    def setup(self) -> Block:
        return self._block(page.setup(self._run))

    def answer(self) -> Block:
        return self._block(page.answer(self._run))

    def edges(self) -> Block:
        return self._block(page.edges(self._run))

    def memory(self) -> Block:
        return self._block(page.memory(self._run))

    def probes(self) -> Block:
        return self._block(page.probes(self._run))

    def receipts(self) -> Block:
        return self._block(page.receipts(self._run))

    def failures(self) -> Block:
        return self._block(page.failures(self._run))

    def real_use(self) -> Block:
        return self._block(real_use.section(self._run))
