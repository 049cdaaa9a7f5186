"""Another package's patch, installed as the manual says, works or gets a message."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from genesis_lab.server import synthetic

USER_MODULES = Path(__file__).parents[1] / "catalogue" / "data"
MINIMAL = (USER_MODULES / "patch_minimal.py.txt").read_text()
UNKNOWN_FACT = (USER_MODULES / "patch_applies_engine.py.txt").read_text()

COMMAND_LINE = "from genesis_lab.cli.main import main; main()"
COMMANDS = [
    ["patches"],
    ["explain", "MY1"],
    ["doctor"],
    ["run", "quickstart", "--model", synthetic.TINY, "--patches", "MY1", "--dry-run"],
]
# A boot, up to the point at which the plan is logged.
BUILD_ENGINE_CONFIG = """
import os, sys
os.environ["VLLM_TARGET_DEVICE"] = "cpu"
from vllm.engine.arg_utils import EngineArgs
EngineArgs(model=sys.argv[1]).create_engine_config()
"""
# Without CPU support, which would import vLLM even where the mistake is found sooner.
LOAD_PLUGIN = """
import os
os.environ.pop("VLLM_TARGET_DEVICE", None)
from genesis_lab.overlay.plugin import register
register()
"""


@pytest.fixture
def run_with_package(tmp_path):
    """Runs a script in a Python in which a package with this module is installed."""
    metadata = tmp_path / "my_patches-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: my-patches\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[genesis_lab.patches]\nmine = mine:PATCHES\n")
    search_path = filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])
    environ = os.environ | {
        "PYTHONPATH": os.pathsep.join(search_path),
        "GENESIS_PATCHES": "MY1",
        "CUDA_VISIBLE_DEVICES": "",
    }

    def run(module_text, script, *arguments):
        (tmp_path / "mine.py").write_text(module_text)
        process = subprocess.run(
            [sys.executable, "-c", script, *arguments],
            env=environ,
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert "Traceback" not in process.stdout
        return process

    return run


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_a_patch_with_few_fields_works_in_every_command(run_with_package, command):
    process = run_with_package(MINIMAL, COMMAND_LINE, *command)
    assert process.returncode == 0, process.stdout
    assert ("Boots" if command[0] == "run" else "MY1") in process.stdout


def test_the_manuals_first_patch_is_complete(run_with_package):
    manual = (Path(__file__).parents[2] / "docs" / "writing-a-patch.md").read_text()
    module_text = re.search(r"```python\n(.*?)```", manual, re.S)[1]
    process = run_with_package(module_text, COMMAND_LINE, "explain", "MY1")
    assert process.returncode == 0 and "GENESIS_MY1_MS=100" in process.stdout


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_an_unknown_fact_is_named_by_every_command(run_with_package, command):
    process = run_with_package(UNKNOWN_FACT, COMMAND_LINE, *command)
    assert process.returncode == 2
    assert "my-patches" in process.stdout and "unknown fact 'max_num_seqs'" in process.stdout
    assert "The facts are: compiled, " in process.stdout


@pytest.mark.parametrize(
    ("module_text", "message"),
    [
        (UNKNOWN_FACT, "unknown fact 'max_num_seqs'"),
        (MINIMAL.replace("purpose=", "porpose="), "nearest match is 'purpose'"),
        (MINIMAL.replace(":Scheduler.schedule", ":Scheduler.shedule"), "in its `depends_on`"),
    ],
    ids=["fact", "field", "depends_on"],
)
def test_a_mistake_stops_the_boot_with_a_message(run_with_package, module_text, message):
    process = run_with_package(module_text, LOAD_PLUGIN)
    assert process.returncode == 1
    assert "genesis-lab stopped the boot" in process.stdout and message in process.stdout


def test_a_forecast_that_raises_does_not_stop_the_boot(run_with_package):
    module_text = MINIMAL.replace(
        "install=install,",
        "install=install, applies=lambda engine: 'mtp' in engine.speculative_method,",
    )
    model = str(synthetic.folder(synthetic.TINY))
    process = run_with_package(module_text, BUILD_ENGINE_CONFIG, model)
    assert process.returncode == 0, process.stdout
    assert "`applies` of MY1 raised TypeError" in process.stdout
    assert "unknown; its forecast failed" in process.stdout
