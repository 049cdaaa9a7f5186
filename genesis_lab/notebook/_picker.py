"""The widget of `explore_patch.ipynb`. It holds no state: it shows what it is given."""

from collections.abc import Callable, Mapping, Sequence

import ipywidgets as widgets

from genesis_lab.report.blocks import Block


class Picker(widgets.VBox):
    """A menu of patches and a button, above one tab per section. The button's tab is the last."""

    def __init__(
        self,
        options: Sequence[tuple[str, str]],
        patch_id: str,
        titles: Sequence[str],
        on_select: Callable[[str], None],
        on_run: Callable[[], None],
    ) -> None:
        self._on_run = on_run
        self._is_running = False
        self.menu = widgets.Dropdown(options=options, value=patch_id, layout={"width": "32em"})
        self.menu.observe(lambda change: on_select(change["new"]), "value")
        self.pages = {title: widgets.HTML() for title in titles}
        self._tabs = widgets.Tab(list(self.pages.values()), titles=list(titles))
        self._controls = widgets.HBox()
        self._replace_button()
        super().__init__([self._controls, self._tabs])

    def __repr__(self) -> str:
        return "In JupyterLab, this is a menu of patches."

    def show(
        self, patch_id: str, sections: Mapping[str, Block], *, can_run: bool, is_running: bool
    ) -> None:
        """Shows the patch and these of its sections. The controls are locked during a run."""
        if self._is_running and not is_running:
            self._replace_button()
        self._is_running = is_running
        self.menu.value = patch_id
        self.menu.disabled = is_running
        self.button.disabled = is_running or not can_run
        for title, block in sections.items():
            markup = f'<div class="jp-RenderedHTMLCommon">{block._repr_html_()}</div>'
            self.pages[title].value = markup

    def _replace_button(self) -> None:
        # A click that is made during a run waits in the kernel's queue, and arrives when the run
        # is over. It is addressed to the old button, which tells it from a new click.
        self.button = widgets.Button(description="Run before and after", layout={"width": "14em"})
        self.button.on_click(self._on_click)
        self._controls.children = [self.menu, self.button]

    def _on_click(self, button: widgets.Button) -> None:
        if button is self.button and not button.disabled:
            self._tabs.selected_index = len(self.pages) - 1
            self._on_run()
