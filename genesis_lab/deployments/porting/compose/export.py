"""Edits a service until it starts the arm, writes it down, and reads the file back."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from genesis_lab import yaml_file
from genesis_lab.deployments.launches import readers, unknown_settings
from genesis_lab.deployments.launches.compose_file import ComposeFile
from genesis_lab.deployments.launches.compose_merge import Service, as_variables
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.deployments.launches.launch_checks import OFFICIAL_IMAGE
from genesis_lab.deployments.porting import yaml_text
from genesis_lab.deployments.porting.compose import drafts, round_trip
from genesis_lab.deployments.porting.compose.service_search import ServiceSearch
from genesis_lab.deployments.porting.origin import Origin
from genesis_lab.deployments.porting.settings import (
    API_KEY_VARIABLE,
    ExportSettings,
    secret_options,
)
from genesis_lab.deployments.porting.target import (
    NEEDS_OUR_IMAGE,
    OUR_IMAGE,
    NoEditError,
    make_target,
)
from genesis_lab.files import read_text
from genesis_lab.findings import Finding, join_truncated
from genesis_lab.server.options import flag_name


def _referenced_names(service: Service) -> set[str]:
    return set(re.findall(r"\$\{?([A-Za-z_]\w*)", re.sub(r"# Removed by .*?\\n", "", str(service))))


class _Export:
    def __init__(
        self, settings: ExportSettings, origin: Origin, image: str, environ: Mapping[str, str]
    ) -> None:
        self._origin = origin
        self._launch = origin.launch
        self._environ = environ
        self._target = make_target(settings, origin, image, keeps_script=bool(origin.compose))
        self.findings: list[Finding] = []
        if origin.compose:
            service = origin.compose.service(self._launch.name)
            self._service = service | {"environment": as_variables(service.get("environment"))}
        else:
            self._service = drafts.new_service(self._launch)

    def _open(self, document: dict[str, Any]) -> ComposeFile:
        """Returns the document as a file beside the user's own. A new file has no `.env`."""
        path = self._origin.path if self._origin.compose else Path(os.devnull, "compose.yml")
        return ComposeFile(path, self._environ, self._launch.assumptions, document)

    def _read(self, service: Service) -> Launch:
        name = self._launch.name
        return readers.read_service(self._open({"services": {name: service}}), name)

    def _search(self) -> ServiceSearch:
        compose = self._open({"services": {}})
        for draft in drafts.drafts(self._service, self._origin, self._target):
            search = ServiceSearch(
                draft.service, self._target, self._read, lambda t: compose.variables().expand(t)
            )
            search.run()
            if not search.differences:
                self.findings += draft.findings
                return search
        raise NoEditError(search.differences)

    def _with_api_key(self, service: Service, launch: Launch) -> Service:
        """Warns of the secret options that are lost, and keeps a server from losing its key."""
        lost = [name for name in secret_options(self._target.engine) if name not in launch.engine]
        for name in lost:
            if name != "api_key":
                message = f"{flag_name(name)} is left out, since it holds a secret."
                self.findings.append(Finding("warning", message))
        declared = self._launch.declared_environment.get(API_KEY_VARIABLE)
        came_from_script = API_KEY_VARIABLE in self._launch.environment and declared is None
        is_rewritten = (
            service.get("entrypoint") == drafts.VLLM_SERVE and "api_key" not in launch.engine
        )
        if declared or not ("api_key" in lost or (came_from_script and is_rewritten)):
            return service
        message = f"Its API key now comes from {API_KEY_VARIABLE}."
        self.findings.append(Finding("warning", message, "Export that."))
        required = {API_KEY_VARIABLE: f"${{{API_KEY_VARIABLE}:?}}"}
        return service | {"environment": service["environment"] | required}

    def _changes_to_know(self, service: Service, launch: Launch) -> Iterator[Finding]:
        if names := sorted(_referenced_names(self._service) - _referenced_names(service)):
            yield Finding("note", f"It no longer reads {join_truncated(names, 40)}.")
        if listed := join_truncated(launch.other_programs):
            yield Finding("note", f"Its script still runs these, which the arm did not: {listed}.")
        yield from unknown_settings.findings(self._launch)

    def _new_text(self, service: Service) -> str:
        document: dict[str, Any] = {"services": {self._launch.name: service}}
        named = [m.source for m in self._launch.mounts if m.source and not m.is_bind]
        if named:
            document["volumes"] = {name: {"external": True} for name in named}
        return yaml_text.dump(document)

    def _edited_text(self, compose: ComposeFile, service: Service) -> str:
        text = read_text(compose.path, yaml_file.MAX_COMPOSE_BYTES)
        if yaml_file.parse_compose(text)[1]:
            message = "A key is given twice, so the file is written anew, without its comments."
            self.findings.append(Finding("warning", message))
            text = yaml_text.dump(compose.document)
        elif text.lstrip().startswith("{"):
            # JSON has no comments to keep, and would not stay JSON.
            text = yaml_text.dump(compose.document)
        return round_trip.edit_service(text, self._launch.name, self._service, service)

    def _check(self, text: str) -> None:
        written = self._open(yaml_file.parse_compose(text)[0])
        name = self._launch.name
        if differences := self._target.differences(readers.read_service(written, name)):
            raise NoEditError(differences)
        if original := self._origin.compose:
            others = [other for other in original.document["services"] if other != name]
            if heirs := [o for o in others if written.service(o) != original.service(o)]:
                message = (
                    f"These services build on {name}, and change too: {join_truncated(heirs)}."
                )
                self.findings.append(Finding("warning", message))

    def text(self) -> str:
        search = self._search()
        service = self._with_api_key(search.best, search.launch)
        self.findings += self._changes_to_know(service, search.launch)
        if self._target.image == OUR_IMAGE:
            service = service | {"pull_policy": "never"}
            self.findings.append(NEEDS_OUR_IMAGE)
        compose = self._origin.compose
        text = self._edited_text(compose, service) if compose else self._new_text(service)
        self._check(text)
        return text


def export_compose(
    settings: ExportSettings, origin: Origin | None, image: str | None, environ: Mapping[str, str]
) -> tuple[str, list[Finding]]:
    """Returns the file's text, and what the user should know about it.

    Raises NoEditError if no file could be made that gives the arm.
    """
    image = image or (OUR_IMAGE if settings.has_patches else OFFICIAL_IMAGE)
    origin = origin or Origin(Path("compose.yml"), Launch("vllm", Path()), compose=None)
    export = _Export(settings, origin, image, environ)
    return export.text(), export.findings
