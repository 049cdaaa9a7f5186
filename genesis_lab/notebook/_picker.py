"""The widget of `explore_patch.ipynb`."""

from collections.abc import Callable, Mapping, Sequence

import ipywidgets as widgets

from genesis_lab.errors import InputError
from genesis_lab.report.blocks import Block, paragraph
from genesis_lab.server.client import ServerError

Part = Callable[[], Block]


class Picker(widgets.VBox):
    def __init__(
        self,
        options: Sequence[tuple[str, str]],
        first: str,
        choose: Callable[[str], None],
        parts: Mapping[str, Part],
        live: Part,
    ) -> None:
        self._choose, self._parts, self._live = choose, parts, live
        self.menu = widgets.Dropdown(options=options, value=first, layout={"width": "32em"})
        self.button = widgets.Button(description="Run before and after", layout={"width": "14em"})
        self.pages = {title: widgets.HTML() for title in (*parts, "Before and after")}
        self._tabs = widgets.Tab(list(self.pages.values()), titles=list(self.pages))
        super().__init__([widgets.HBox([self.menu, self.button]), self._tabs])
        self.menu.observe(lambda _: self._show(), "value")
        self.button.on_click(lambda _: self._run())
        self._show()

    def __repr__(self) -> str:
        return "In JupyterLab, this is a menu of patches."

    def _write(self, title: str, block: Block) -> None:
        self.pages[title].value = f'<div class="jp-RenderedHTMLCommon">{block._repr_html_()}</div>'

    def _show(self) -> None:
        self._choose(self.menu.value)
        for title, part in self._parts.items():
            self._write(title, part())
        self._write("Before and after", paragraph("Press the button to run it."))

    def _run(self) -> None:
        self._tabs.selected_index = len(self._parts)
        self._write("Before and after", paragraph("Running. This can take a few minutes."))
        try:
            self._write("Before and after", self._live())
        except (InputError, ServerError) as error:
            self._write("Before and after", paragraph(str(error)))
