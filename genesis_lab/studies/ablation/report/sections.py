"""What `ablation.ipynb` gets."""

from matplotlib.axes import Axes

from genesis_lab.report import blocks, real_use
from genesis_lab.report.blocks import Block
from genesis_lab.report.sections import Sections
from genesis_lab.report.style import Picture
from genesis_lab.studies.ablation.experiment import AblationRun
from genesis_lab.studies.ablation.report import (
    factor_forest,
    page,
    quality_plot,
    score_plot,
    sweep_plot,
)


class Ablation(Sections[AblationRun]):
    """Given an `ax`, a picture draws its main panel there, and is not saved."""

    def figure(self, ax: Axes | None = None) -> Picture:
        """Returns the forest plot, and saves it in the run's `figures/` as PNG and SVG."""
        return self._picture(factor_forest.draw_by_factor_or_arm(self._run, ax), "ablation", ax)

    def sweep(self, factor: str | None = None, ax: Axes | None = None) -> Picture | Block:
        """Returns decode speed against a factor's levels: by default, the first with numbers."""
        if not self._run.experiment.sweep:
            return self._block(blocks.nothing_to_show("The experiment has no `sweep`."))
        figure = sweep_plot.draw(self._run, factor, ax)
        if figure is None:
            return self._block(blocks.nothing_to_show("No arm has a speed to draw."))
        return self._picture(figure, "sweep", ax)

    def quality(self, ax: Axes | None = None) -> Picture | Block:
        """Returns decode speed against perplexity, or against the user's own score.

        With an `arithmetic` workload, it is the time to an answer against the right answers.
        """
        if figure := score_plot.draw(self._run, ax):
            return self._picture(figure, "quality", ax)
        if quality_plot.points(self._run).empty:
            why = "This needs a lossy patch, a `perplexity` workload or a `score_command`."
            return self._block(blocks.nothing_to_show(why))
        return self._picture(quality_plot.draw(self._run, ax), "quality", ax)

    def setup(self) -> Block:
        return self._block(page.setup(self._run))

    def answer(self) -> Block:
        return self._block(page.answer(self._run))

    def speed(self) -> Block:
        return self._block(page.speed(self._run))

    def more_speed(self) -> Block:
        return self._block(page.more_speed(self._run))

    def factors(self) -> Block:
        return self._block(page.factor_effects(self._run))

    def flags(self) -> Block:
        return self._block(page.flags(self._run))

    def output(self) -> Block:
        return self._block(page.output(self._run))

    def receipts(self) -> Block:
        return self._block(page.receipts(self._run))

    def failures(self) -> Block:
        return self._block(page.failures(self._run))

    def real_use(self) -> Block:
        return self._block(real_use.section(self._run))
