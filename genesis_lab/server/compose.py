"""Launches an arm in a container, through Docker Compose. This package is mounted into it."""

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

import huggingface_hub
import yaml

import genesis_kernels
import genesis_lab
from genesis_lab.errors import InputError
from genesis_lab.overlay import receipts
from genesis_lab.server import command, models
from genesis_lab.server.local import HOST, LocalServer
from genesis_lab.server.memory import PeakMemory
from genesis_lab.server.spec import Container

PROGRAM_VARIABLE = "GENESIS_LAB_COMPOSE"
OWN_SERVICE, INNER_PORT = "vllm", 8000
MOUNTED, RECEIPTS, MODEL = "/genesis-lab", "/genesis-receipts", "/genesis-model"
DRAFTER = "/genesis-drafter"
# Where vLLM's official image keeps its downloads.
HUB_CACHE = "/root/.cache/huggingface"
# Passed on by name, so that no file holds them.
SECRETS = ("HF_TOKEN", "VLLM_API_KEY")
DOWN_SECONDS = 60


class _Tagged(yaml.SafeDumper):
    """Compose merges lists unless they carry its tag `!override`."""


class _Replacing(list[Any]):
    pass


_Tagged.add_representer(_Replacing, lambda d, items: d.represent_sequence("!override", items))


def program() -> list[str]:
    words = shlex.split(os.environ.get(PROGRAM_VARIABLE, "docker compose"))
    if not words or not shutil.which(words[0]):
        raise InputError(
            f"`container` needs Docker Compose. Install it, or set {PROGRAM_VARIABLE}."
        )
    return words


def check(container: Container) -> None:
    program()
    if container.compose and not Path(container.compose).expanduser().is_file():
        raise InputError(f"the compose file {container.compose!r} does not exist.")


def _literal(value: Any) -> Any:
    """Compose would expand a dollar sign."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return type(value)(map(_literal, value))
    return value.replace("$", "$$") if isinstance(value, str) else value


def _mount(source: str | Path, target: str, read_only: bool = True) -> dict[str, Any]:
    place = {"source": str(Path(source).resolve()), "target": target}
    return {"type": "bind", **place, "read_only": read_only}


def _inside(model: str, target: str) -> str:
    """What the container calls a model. One that is a folder here is mounted at `target`."""
    location = models.location(model)
    return target if Path(location).is_dir() else location


def _write_entry_point(folder: Path) -> Path:
    """What an install would leave, so that vLLM finds the plugin in any image."""
    info = folder / "genesis_lab-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: genesis-lab\nVersion: 0\n")
    plugin = f"{command.PLUGIN} = genesis_lab.overlay.plugin:register"
    (info / "entry_points.txt").write_text(f"[vllm.general_plugins]\n{plugin}\n")
    return info


class ComposeServer(LocalServer):
    @property
    def _container(self) -> Container:
        assert self.spec.container
        return self.spec.container

    def _drafter_location(self, drafter: str) -> str:
        return _inside(drafter, DRAFTER)

    def _service(self) -> dict[str, Any]:
        packages = (
            Path(str(package.__file__)).parent for package in (genesis_lab, genesis_kernels)
        )
        mounts = [
            _mount(p, f"{MOUNTED}/{p.name}") for p in (*packages, _write_entry_point(self._folder))
        ]
        mounts.append(_mount(self._folder, RECEIPTS, read_only=False))
        for model, target in (self.spec.model, MODEL), (self.spec.drafter, DRAFTER):
            if model and Path(source := models.location(model)).is_dir():
                mounts.append(_mount(source, target))
        variables: dict[str, Any] = command.environment(self.spec, self.device, {})
        variables |= {"PYTHONPATH": MOUNTED, receipts.FOLDER_VARIABLE: RECEIPTS}
        service = {
            "entrypoint": ["vllm", "serve"],
            # Inside the container it must listen everywhere. Only loopback is published.
            "command": self._arguments(_inside(self.spec.model, MODEL), "0.0.0.0", INNER_PORT),
            "ports": _Replacing([f"{HOST}:{self._port}:{INNER_PORT}"]),
            "container_name": self._boot_name,
            "restart": "no",
            "environment": variables | {name: None for name in SECRETS if name in os.environ},
            "volumes": mounts,
        }
        if self._container.image:
            service["image"] = self._container.image
        if not self._container.compose:
            cache = huggingface_hub.constants.HF_HOME
            Path(cache).mkdir(parents=True, exist_ok=True)
            mounts.append(_mount(cache, HUB_CACHE, read_only=False))
            service["ipc"] = "host"
        if self.gpus and not self._container.compose:
            ids = [str(gpu.index) for gpu in self.gpus]
            devices = [{"driver": "nvidia", "device_ids": ids, "capabilities": ["gpu"]}]
            service["deploy"] = {"resources": {"reservations": {"devices": devices}}}
        return service

    def compose_command(self) -> list[str]:
        """Up to its verb. It writes our file, which goes on top of the user's."""
        own = self._folder / "compose.yaml"
        if not own.exists():
            services = {self._container.service or OWN_SERVICE: _literal(self._service())}
            own.write_text(yaml.dump({"services": services}, Dumper=_Tagged), encoding="utf-8")
        theirs = [Path(self._container.compose).expanduser()] if self._container.compose else []
        files = (word for file in (*theirs, own) for word in ("--file", str(file)))
        return [*program(), "--project-name", self._boot_name, *files]

    def _launch_vllm(self) -> None:
        service = self._container.service or OWN_SERVICE
        rest = "--no-deps", "--no-log-prefix", "--exit-code-from", service, service
        self._launch([*self.compose_command(), "up", *rest], dict(os.environ))
        self.peak_memory = PeakMemory(list, self.gpus, self._alone)

    def stop(self) -> None:
        was_up = not self._stopped and (self._folder / "compose.yaml").exists()
        super().stop()
        if was_up:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(
                    [*self.compose_command(), "down"], capture_output=True, timeout=DOWN_SECONDS
                )
