"""The search for edits, on the text of a launcher."""

from collections.abc import Callable, Iterator
from typing import Any

from genesis_lab.deployments.bash import unknown
from genesis_lab.deployments.bash.syntax import Simple
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.deployments.launches.readers import LaunchFile
from genesis_lab.deployments.porting import patchers, spellings
from genesis_lab.deployments.porting.in_place import docker_edits
from genesis_lab.deployments.porting.in_place.dialect import Dialect
from genesis_lab.deployments.porting.search import Search
from genesis_lab.deployments.porting.settings import secret_options
from genesis_lab.deployments.porting.target import OUR_IMAGE, PATCHER, Difference, Target
from genesis_lab.errors import InputError
from genesis_lab.privacy import HIDDEN

_ENTRYPOINT = Difference("command", "its entrypoint")


def container_patchers(launch: Launch) -> list[Simple]:
    """Returns the commands that patch vLLM within the container. The host's are the user's own."""
    host_scripts = {start.command.script for start in launch.starts if start.command}
    return [
        command
        for command, words in launch.other_commands
        if launch.in_container and command and command.script not in host_scripts
        if patchers.patches_vllm((command, words), launch)
    ]


def _other_commands(launch: Launch) -> set[tuple[str, ...]]:
    removable = container_patchers(launch)
    commands = (words for command, words in launch.other_commands if command not in removable)
    return {
        tuple(map(unknown.reveal, words)) for words in commands if list(words) != launch.entrypoint
    }


def _count_errors(file: LaunchFile) -> int:
    findings = [*file.findings, *(f for launch in file.launches for f in launch.findings)]
    return sum(finding.level == "error" for finding in findings)


class TextSearch(Search[str]):
    def __init__(
        self,
        text: str,
        server: str,
        target: Target,
        dialect: Dialect,
        read: Callable[[str], LaunchFile],
    ) -> None:
        self._server = server
        self._dialect = dialect
        self._read_file = read
        self._unedited = read(text)
        self._was_valid = dialect.is_valid(text)
        images = (launch.image for launch in self._unedited.launches if launch.name == server)
        self._gets_new_image = target.image not in images
        super().__init__(text, target)

    def _all_else(self, file: LaunchFile) -> list[Any]:
        """Returns what no edit may change. One variable may serve several commands."""
        kept: list[Any] = []
        for launch in file.launches:
            changing = [*patchers.patching_mounts(launch), *self.target.added_mounts]
            mounts = [mount for mount in launch.mounts if mount not in changing]
            kept += [launch.name, launch.is_vllm, mounts, launch.ports, launch.tmpfs]
            kept += [launch.ipc, launch.shm_size, _other_commands(launch)]
            kept += [secret_options(launch.engine), launch.unknown_options.keys()]
            if launch.name != self._server:
                kept += [launch.image, launch.engine, launch.environment]
        return kept

    def _read(self, edited: str) -> Launch:
        file = self._read_file(edited)
        is_broken = self._was_valid and not self._dialect.is_valid(edited)
        has_new_error = _count_errors(file) > _count_errors(self._unedited)
        if is_broken or has_new_error or self._all_else(file) != self._all_else(self._unedited):
            raise InputError("the edit changes more than the arm does.")
        return next(launch for launch in file.launches if launch.name == self._server)

    def _differences(self, launch: Launch) -> set[Difference]:
        found = self.target.differences(launch)
        if not container_patchers(launch):
            found.discard(PATCHER)
        # Our images start `vllm serve` themselves, and lack the old image's scripts.
        if self._gets_new_image and launch.names_vllm == (launch.entrypoint is None):
            found.add(_ENTRYPOINT)
        missing = [mount for mount in self.target.added_mounts if mount not in launch.mounts]
        mounts = [*missing, *patchers.patching_mounts(launch)]
        return found | {Difference("mount", mount.target) for mount in mounts}

    def _in_sections(self, edits: Callable[[str], Iterator[str]]) -> Iterator[str]:
        """Edits the server's own section first, and then the whole text. Repeats are left out."""
        text = self.best
        seen = {text}
        for section in (self._dialect.own_section(text, self._server), slice(0, len(text))):
            for part in edits(text[section]):
                edited = text[: section.start] + part + text[section.stop :]
                if edited not in seen:
                    seen.add(edited)
                    yield edited

    def _replace_each(self, name: str, pattern: str, new: str) -> Iterator[str]:
        return self._in_sections(
            lambda text: (t for _, t in spellings.replace_each([("", text)], name, pattern, new))
        )

    def _mount_edits(self, text: str, path: str) -> Iterator[str]:
        for mount in patchers.patching_mounts(self.launch):
            if mount.target == path:
                yield from docker_edits.remove_mount(self._dialect, text, mount)
        for mount in self.target.added_mounts:
            if mount.target == path:
                yield from docker_edits.add_mount(self._dialect, text, mount)

    def _text_edits(self, text: str, difference: Difference) -> Iterator[str]:
        kind, name, _ = difference
        dialect, launch, target = self._dialect, self.launch, self.target
        if kind == "option" and HIDDEN not in str(target.engine.get(name)):
            yield from dialect.option_edits(text, name, target.engine.get(name))
        elif kind == "variable":
            if launch.in_container:
                yield from docker_edits.variable_edits(
                    dialect, text, name, target.variables.get(name)
                )
            yield from dialect.assignments(text, name, target.variables.get(name))
        elif kind == "image" and launch.image and target.image:
            yield from docker_edits.image_edits(dialect, text, launch.image, target.image)
        elif kind == "mount":
            yield from self._mount_edits(text, name)
        elif difference == _ENTRYPOINT:
            yield from docker_edits.entrypoint_edits(dialect, text, launch.names_vllm)
        elif difference == PATCHER:
            for command in container_patchers(launch):
                text = text.replace(command.whole.text, "true")
            yield text

    def _whole_edits(self, difference: Difference) -> Iterator[str]:
        return self._in_sections(lambda text: self._text_edits(text, difference))

    def run(self) -> None:
        super().run()
        if self.target.image == OUR_IMAGE:
            edits = self._in_sections(lambda text: docker_edits.never_pull(self._dialect, text))
            self.best = next(edits, self.best)
