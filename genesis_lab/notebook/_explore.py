"""What `explore_patch.ipynb` calls."""

import contextlib
import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.plan import LIST_VARIABLE, resolve
from genesis_lab.catalogue.registry import all_patches, find_installable_patch, find_patch
from genesis_lab.errors import InputError
from genesis_lab.notebook import _before_after, _patch_sections
from genesis_lab.notebook._before_after import Comparison, ComparisonError
from genesis_lab.notebook._catalogue_frames import CatalogueFrames
from genesis_lab.notebook._cell_output import CellOutput
from genesis_lab.notebook._recorded_before_after import how_to_measure, recorded_before_and_after
from genesis_lab.report.blocks import Block, paragraph
from genesis_lab.runs.executor import Interrupted

if TYPE_CHECKING:
    from genesis_lab.notebook._picker import Picker

PURPOSE = "Purpose"
CODE = "Code"
EFFECTS = "Recorded effects"
BEFORE_AND_AFTER = "Before and after"
TITLES = (PURPOSE, CODE, EFFECTS, BEFORE_AND_AFTER)


class Exploration:
    """The page about one patch. When a picker changes the patch, every section follows in place."""

    def __init__(self, patch: str, settings: Mapping[str, str]) -> None:
        self._patch = find_patch(patch)
        self._settings = settings
        self._is_running = False
        # The state or result of the latest live run of this patch.
        self._live_status: Block | None = None
        self._pickers: list[Picker] = []
        self._cell_outputs = {title: CellOutput() for title in TITLES}

    @property
    def frames(self) -> CatalogueFrames:
        """The whole catalogue as DataFrames: `patches`, `dependencies` and `findings`."""
        return CatalogueFrames()

    def purpose(self) -> Block:
        """Returns the patch's purpose and its declaration."""
        return self._cell_outputs[PURPOSE].track(_patch_sections.purpose(self._patch))

    def code(self) -> Block:
        """Returns the code that it replaces or relies on, read from the installed vLLM."""
        return self._cell_outputs[CODE].track(_patch_sections.code(self._patch))

    def effects(self) -> Block:
        """Returns what the recorded runs found about the patch."""
        return self._cell_outputs[EFFECTS].track(_patch_sections.effects(self._patch))

    def before_and_after(self, live: bool = False) -> Block:
        """Returns what vLLM does without the patch and with it.

        That takes about 20 s for a patch with a demo, or else two boots of a tiny server. Where
        neither could show the effect, it returns a recording at once, unless `live` is set.
        """
        cell_output = self._cell_outputs[BEFORE_AND_AFTER]
        if block := self._without_running(live):
            self._set_live_status(None)
            return cell_output.track(block)
        try:
            return cell_output.track(self._run())
        except KeyboardInterrupt:
            # An error's text cannot be rewritten, and this section should still follow the menu.
            cell_output.show(self._before_and_after_section())
            raise Interrupted("The cell was interrupted.") from None

    def picker(self) -> "Picker | Block":
        """Returns a menu of every id, above the chosen one's sections."""
        if not importlib.util.find_spec("ipywidgets"):
            return paragraph("For a menu of patches, install ipywidgets.")
        from genesis_lab.notebook._picker import Picker

        patches = sorted(all_patches().values(), key=lambda patch: patch.retired)
        options = [(f"{patch.id} {patch.name} ({patch.status})", patch.id) for patch in patches]
        picker = Picker(options, self._patch.id, TITLES, self._select, self._run_from_button)
        self._pickers.append(picker)
        self._show_in_pickers(self._sections())
        return picker

    def _without_running(self, live: bool = False) -> Block | None:
        """Returns the before and after if it takes no run, and None if it does."""
        patch = self._patch
        if patch.retired:
            return paragraph(f"{patch.id} is retired, so there is nothing to run.")
        if patch.demo:
            return None
        if not live and (recording := recorded_before_and_after(patch)):
            return recording
        try:
            if _before_after.tiny_server_for(patch):
                return None
        except InputError as error:
            # Another package's `applies` has failed, which must not leave the page half changed.
            return paragraph(str(error))
        return paragraph(
            f"{patch.id} applies when {patch.applies_when}, which the tiny model here does not "
            f"offer. {how_to_measure(patch)}"
        )

    def _compare(self, patch: Patch) -> Comparison:
        if patch.demo:
            return _before_after.run_demo(patch, self._settings)
        spec = _before_after.tiny_server_for(patch)
        assert spec
        return _before_after.run_servers(patch, spec, self._settings)

    def _run(self) -> Block:
        """Runs the before and after. However that ends, the page says so."""
        patch = find_installable_patch(self._patch.id)
        duration = "under a minute" if patch.demo else "a few minutes"
        running = f"Running {patch.id}, which takes {duration}. Interrupt the kernel to stop it."
        # This stands if it is interrupted.
        status = paragraph(
            f"Stopped {patch.id}'s before and after, with its processes and servers. Run it again "
            "to start over."
        )
        try:
            self._set_live_status(paragraph(running), is_running=True)
            status = _patch_sections.live_before_and_after(patch, self._compare(patch))
            return status
        except (ComparisonError, InputError) as error:
            status = paragraph(str(error))
            raise
        except Exception as error:
            status = paragraph(f"{patch.id}'s before and after failed: {error!r}")
            raise
        finally:
            self._set_live_status(status)

    def _run_from_button(self) -> None:
        # The page already shows these.
        with contextlib.suppress(KeyboardInterrupt, ComparisonError, InputError):
            self._run()

    def _select(self, patch_id: str) -> None:
        if patch_id != self._patch.id:
            self._patch = find_patch(patch_id)
            self._live_status = None
            self._show(self._sections())

    def _set_live_status(self, status: Block | None, is_running: bool = False) -> None:
        self._live_status = status
        self._is_running = is_running
        self._show({BEFORE_AND_AFTER: self._before_and_after_section()})

    def _before_and_after_section(self) -> Block:
        not_run = f'{self._patch.id} has not been run. Press "Run before and after" by the menu.'
        return self._live_status or self._without_running() or paragraph(not_run)

    def _sections(self) -> dict[str, Block]:
        return {
            PURPOSE: _patch_sections.purpose(self._patch),
            CODE: _patch_sections.code(self._patch),
            EFFECTS: _patch_sections.effects(self._patch),
            BEFORE_AND_AFTER: self._before_and_after_section(),
        }

    def _show(self, sections: Mapping[str, Block]) -> None:
        self._show_in_pickers(sections)
        for title, block in sections.items():
            self._cell_outputs[title].update(block)

    def _show_in_pickers(self, sections: Mapping[str, Block]) -> None:
        can_run = self._without_running() is None
        for picker in self._pickers:
            picker.show(self._patch.id, sections, can_run=can_run, is_running=self._is_running)


def explore(patch: str = "P61c", settings: Mapping[str, Any] | None = None) -> Exploration:
    """Returns the page about a patch. `settings` are tunables for the live before and after."""
    if not isinstance(settings, Mapping | None):
        raise InputError('settings is a mapping, as in {"GENESIS_P82_THRESHOLD_SINGLE": 0.5}.')
    variables = {str(name): str(value) for name, value in (settings or {}).items()}
    plan = resolve(variables | {LIST_VARIABLE: find_patch(str(patch)).id})
    if plan.warnings:
        raise InputError(" ".join(plan.warnings))
    return Exploration(str(patch), variables)
