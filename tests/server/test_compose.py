"""Reads our compose files back with Compose's own parser. No container is started."""

import json
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from genesis_lab.errors import InputError
from genesis_lab.server import compose
from genesis_lab.server.compose import ComposeServer
from genesis_lab.server.gpus import Gpu
from genesis_lab.server.spec import Container, ServerSpec

COMPOSE_PROGRAM = shutil.which(
    "docker-compose", path=f"{sys.prefix}/compose/bin:{os.environ['PATH']}"
)
USER_COMPOSE_FILE = """
services:
  llm:
    image: their/image:${TAG:-7}
    container_name: their-server
    restart: always
    command: [--model, theirs]
    ports: ["8000:8000"]
    environment: [NCCL_P2P_DISABLE=1]
    volumes: ["./models:/models:ro"]
"""


@pytest.fixture
def parse_service(monkeypatch, tmp_path):
    if not COMPOSE_PROGRAM:
        pytest.skip("needs docker-compose, which `make test` fetches with micromamba")
    monkeypatch.setenv(compose.PROGRAM_VARIABLE, COMPOSE_PROGRAM)
    monkeypatch.setenv("HF_TOKEN", "hunter2-hunter2")
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path / "hub"))

    def parse(spec, gpus=()):
        server = ComposeServer(spec, "cpu", tmp_path / "log")
        server._temp_folder = tmp_path
        server.gpus = list(gpus)
        config = subprocess.check_output([*server.compose_command(), "config", "--format=json"])
        assert "hunter2" not in (tmp_path / "compose.yaml").read_text()
        (definition,) = json.loads(config)["services"].values()
        (port,) = definition["ports"]
        assert f"http://{port['host_ip']}:{port['published']}" == server.url
        return definition

    return parse


def test_an_image_gets_the_arm_its_gpus_the_model_and_this_package(parse_service, tmp_path):
    engine = {"speculative_config": {"method": "ngram"}, "chat_template": "$HOME ${X} 'it'"}
    spec = ServerSpec(
        "synthetic:tiny-dense", engine, patches=("P77",), container=Container("an/image")
    )
    service = parse_service(spec, [Gpu(1, "card", 1, "driver")])
    assert (service["image"], service["entrypoint"]) == ("an/image", ["vllm", "serve"])
    # Compose prints a literal dollar sign doubled.
    assert "--chat-template=$$HOME $${X} 'it'" in service["command"]
    assert service["environment"]["GENESIS_PATCHES"] == "P77"
    assert service["environment"]["HF_TOKEN"] == "hunter2-hunter2"
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == ["1"]
    sources = {mount["target"]: Path(mount["source"]) for mount in service["volumes"]}
    assert (sources[service["command"][0]] / "config.json").exists()
    assert (sources[f"{compose.PACKAGES_MOUNT}/genesis_lab"] / "overlay" / "plugin.py").exists()
    (installed,) = metadata.distributions(path=[str(tmp_path)])
    assert [entry.load().__name__ for entry in installed.entry_points] == ["register"]


def test_the_users_service_keeps_its_mounts_and_loses_its_port_name_and_command(
    parse_service, tmp_path
):
    (tmp_path / "their stack.yml").write_text(USER_COMPOSE_FILE)
    container = Container(compose=str(tmp_path / "their stack.yml"), service="llm")
    service = parse_service(ServerSpec("/models/mine", container=container))
    assert (service["image"], service["restart"]) == ("their/image:7", "no")
    assert service["command"][0] == "/models/mine" and "theirs" not in service["command"]
    assert service["container_name"].startswith("genesis-lab-")
    assert service["environment"]["NCCL_P2P_DISABLE"] == "1"
    assert "/models" in [mount["target"] for mount in service["volumes"]]


@pytest.mark.parametrize("drafter", ["synthetic:tiny-dense", "a folder", "someone/drafter"])
def test_a_drafter_is_mounted_unless_it_is_downloaded(parse_service, tmp_path, drafter):
    is_local = drafter != "someone/drafter"
    (tmp_path / "config.json").write_text("{}")
    speculation = {"model": str(tmp_path) if drafter == "a folder" else drafter}
    engine = {"speculative_config": speculation}
    service = parse_service(ServerSpec("someone/model", engine, container=Container("an/image")))
    expected = json.dumps({"model": compose.DRAFTER_MOUNT if is_local else drafter})
    assert f"--speculative-config={expected}" in service["command"]
    sources = {mount["target"]: Path(mount["source"]) for mount in service["volumes"]}
    assert (compose.DRAFTER_MOUNT in sources) == is_local
    assert not is_local or (sources[compose.DRAFTER_MOUNT] / "config.json").exists()


def test_a_missing_compose_file_or_program_is_named(monkeypatch):
    monkeypatch.setenv(compose.PROGRAM_VARIABLE, sys.executable)
    with pytest.raises(InputError, match=r"'none\.yml' does not exist"):
        compose.check(Container(compose="none.yml", service="a"))
    monkeypatch.setenv(compose.PROGRAM_VARIABLE, "no-such-program")
    with pytest.raises(InputError, match="needs Docker Compose"):
        compose.check(Container("an/image"))
