"""The user's own launch that an experiment is made from, and that its result goes back into."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genesis_lab.deployments.file_errors import prefix_errors_with
from genesis_lab.deployments.file_formats import detect_format
from genesis_lab.deployments.launches import script_file, switches
from genesis_lab.deployments.launches.compose_file import ComposeFile
from genesis_lab.deployments.launches.launch import Launch
from genesis_lab.errors import InputError, unknown
from genesis_lab.privacy import HIDDEN, is_secret

# These mean something only to Docker, or inside the container.
_OF_THE_CONTAINER = ("NVIDIA_", "PATH", "PYTHONPATH", "LD_", "HOME", "VLLM_PLUGINS", "VLLM_HOST_IP")
_PATH_OPTIONS = ("model", "tokenizer", "chat_template", "download_dir", "generation_config")


@dataclass(frozen=True)
class Origin:
    path: Path
    launch: Launch
    # None for a script.
    compose: ComposeFile | None

    def _outside(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._outside(item) for key, item in value.items()}
        return self.launch.on_the_host(value) if isinstance(value, str) else value

    @property
    def engine(self) -> dict[str, Any]:
        """With paths as they are outside the container."""
        return {name: self._outside(value) for name, value in self.launch.engine.items()}

    @property
    def paths(self) -> dict[str, str]:
        """The files and folders that its options name."""
        engine = self.engine
        speculation = engine.get("speculative_config")
        named = {name: engine.get(name) for name in _PATH_OPTIONS}
        named["drafter"] = speculation.get("model") if isinstance(speculation, dict) else None
        return {k: v for k, v in named.items() if isinstance(v, str) and v.startswith("/")}

    @property
    def secrets(self) -> list[str]:
        given = self.launch.environment.items()
        return [name for name, value in given if is_secret(name, value) or HIDDEN in value]

    @property
    def variables(self) -> dict[str, str]:
        """Those that are no secret and no patch's, and hold outside the container too."""
        found, secrets = {}, self.secrets
        for name, value in self.launch.environment.items():
            outside = self.launch.on_the_host(value)
            # A container's caches are root's, and of another vLLM.
            is_inner = name.startswith(_OF_THE_CONTAINER) or name.endswith("CACHE_DIR")
            is_inner = is_inner or (value.startswith("/") and outside == value)
            is_portable = name.isidentifier() and not (self.launch.in_container and is_inner)
            if is_portable and name not in secrets and not switches.is_ours(name):
                found[name] = outside
        return found


def _chosen(launches: list[Launch], service: str | None) -> Launch:
    serving = {launch.name: launch for launch in launches if launch.is_vllm}
    if not serving:
        raise InputError("none of its services starts vLLM.")
    if service is None and len(serving) > 1:
        raise InputError(f"it starts several servers. Give --service: {', '.join(serving)}.")
    if service is not None and service not in serving:
        raise unknown("vLLM service", service, serving)
    return serving[service or next(iter(serving))]


def read(path: Path, service: str | None, environ: Mapping[str, str]) -> Origin:
    with prefix_errors_with(path):
        form = detect_format(path)
        if form not in ("yaml", "json", "script"):
            raise InputError("it is not a compose file or a launch script.")
        compose = None if form == "script" else ComposeFile(path, environ)
        launches = compose.launches() if compose else script_file.read(path, environ)
        return Origin(path, _chosen(launches, service), compose)
