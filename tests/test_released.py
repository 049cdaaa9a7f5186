"""The released commit's notebooks, experiments and runs, from git, work against today's code.

So does the public interface that its docs/development.md listed, as its own source declares it.
"""

import ast
import importlib
import inspect
import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import papermill
import pytest
import typer

from genesis_lab import notebook
from genesis_lab.catalogue import tuning_table
from genesis_lab.catalogue.plan import resolve
from genesis_lab.cli.main import app
from genesis_lab.studies import registry

RELEASED = "621bf41"
REPOSITORY = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    command = ["git", "-C", REPOSITORY, "archive", RELEASED]
    archive = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if archive is None or archive.returncode:
        pytest.skip(f"needs a clone that has the commit {RELEASED}")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        for member in tar:
            if member.isfile():
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(tar.extractfile(member).read())
    return folder


def definitions(file):
    nodes = ast.parse(file.read_text()).body
    return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def methods(class_node):
    functions = (node for node in class_node.body if isinstance(node, ast.FunctionDef))
    return [node for node in functions if not node.name.startswith("_")]


def assert_takes_the_same_arguments(function, released_node):
    """Both the shortest call and the longest that were possible then still bind."""
    arguments = released_node.args
    positional = [each.arg for each in arguments.args if each.arg not in ("self", "cls")]
    signature = inspect.signature(function)
    names = [name for name in signature.parameters if name != "self"]
    assert names[: len(positional)] == positional, released_node.name
    receiver = [None] if "self" in signature.parameters else []
    signature.bind(*receiver, *positional, **dict.fromkeys(a.arg for a in arguments.kwonlyargs))
    signature.bind(*receiver, *positional[: len(positional) - len(arguments.defaults)])


@pytest.mark.parametrize("name", ["ablation", "cliff", "tuning", "release", "explore_patch"])
@pytest.mark.slow
def test_its_notebooks_run(released, name):
    book = papermill.execute_notebook(
        released / "notebooks" / f"{name}.ipynb",
        None,
        cwd=released / "notebooks",
        progress_bar=False,
    )
    last_cells = [cell for cell in book.cells if cell.cell_type == "code"][2:]
    assert all(cell.outputs for cell in last_cells)


def test_its_experiments_load_from_their_files_and_by_name(released):
    files = sorted((released / "experiments").glob("*.yaml"))
    assert len(files) > 30
    for file in files:
        assert registry.load_experiment(file).study == registry.load_experiment(file.stem).study


def test_its_runs_open_whole_and_none_measures_again(released):
    headers = sorted((released / "data").glob("*/run.json"))
    assert len(headers) > 20
    for header in headers:
        folder = header.parent
        written = header.read_bytes()
        study = registry.find_study(json.loads(written)["experiment"]["study"])
        experiment = released / "experiments" / f"{folder.name.removesuffix('-again')}.yaml"
        # These two were released with boots to go, which need a GPU.
        is_finished = folder.name not in ("cliff-27b-best", "cliff-27b-recommended")
        run = notebook.measure(experiment, folder) if is_finished else registry.open_run(folder)
        assert header.read_bytes() == written
        assert study.summarise(run).headline
        if trials := list(folder.glob("trials/*.json")):
            assert len(notebook.study(study.name, out=folder).frames["boots"]) == len(trials)


def test_its_quickstart_has_the_finding_that_its_notebook_showed(released):
    cells = json.loads((released / "notebooks" / "ablation.ipynb").read_text())["cells"]
    (answer,) = (
        cell["outputs"][0]["data"]["text/plain"] for cell in cells if cell["id"] == "answer"
    )
    today = repr(notebook.ablation(out=released / "data" / "quickstart").answer())
    assert today.splitlines()[0] == answer[0].strip()


def test_its_tuning_table_opens(released):
    assert len(tuning_table.read(released / "genesis_lab" / "catalogue" / "tuning.json")) == 30


@pytest.mark.parametrize("name", ["ablation", "cliff", "tuning", "explore", "release"])
def test_what_its_notebooks_call_has_the_same_arguments_and_methods(released, name):
    nodes = definitions(released / "genesis_lab" / "notebook" / f"_{name}.py")
    assert_takes_the_same_arguments(getattr(notebook, name), nodes[name])
    returned = getattr(notebook, name)()
    for method in methods(nodes[ast.unparse(nodes[name].returns)]):
        assert_takes_the_same_arguments(getattr(returned, method.name), method)


@pytest.mark.parametrize(
    ("module", "name", "defined_in"),
    [
        ("notebook", "check_parameters", "notebook/_parameters.py"),
        ("analysis", "effects", "inference/effects.py"),
        ("extend", "around", "overlay/hooks.py"),
        ("extend", "count", "overlay/engagement.py"),
        ("extend", "number", "catalogue/declaration.py"),
        ("extend", "switch", "catalogue/declaration.py"),
    ],
)
def test_its_functions_take_the_same_arguments(released, module, name, defined_in):
    function = getattr(importlib.import_module(f"genesis_lab.{module}"), name)
    assert_takes_the_same_arguments(
        function, definitions(released / "genesis_lab" / defined_in)[name]
    )


@pytest.mark.parametrize(
    ("module", "name", "defined_in"),
    [
        ("extend", "Patch", "declaration.py"),
        ("extend", "Tunable", "declaration.py"),
        ("catalogue.kernel", "Kernel", "kernel.py"),
        ("catalogue.kernel", "Knob", "kernel.py"),
        ("catalogue.kernel", "Rival", "kernel.py"),
    ],
)
def test_its_classes_have_their_fields_and_methods(released, module, name, defined_in):
    today = getattr(importlib.import_module(f"genesis_lab.{module}"), name)
    node = definitions(released / "genesis_lab" / "catalogue" / defined_in)[name]
    fields = [field.target.id for field in node.body if isinstance(field, ast.AnnAssign)]
    # Only the catalogue's retired ids had these, and the manual never named them.
    fields = [field for field in fields if field not in ("retired", "basis", "instead")]
    known = today.__annotations__ if name == "Kernel" else inspect.signature(today).parameters
    assert [field for field in known if field in fields] == fields
    assert all(hasattr(today, method.name) for method in methods(node))


def test_its_commands_have_all_their_flags(released):
    script = (
        "import json, typer; from genesis_lab.cli.main import app; "
        "commands = typer.main.get_command(app).commands.items(); "
        "print(json.dumps({n: [p.opts for p in c.params] for n, c in commands}))"
    )
    flags_then = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=released))
    commands = typer.main.get_command(app).commands
    assert len(flags_then) == 13
    for name, parameters in flags_then.items():
        flags = {flag for opts in parameters for flag in opts if flag.startswith("-")}
        assert flags <= {flag for parameter in commands[name].params for flag in parameter.opts}


def test_the_variables_of_its_reference_are_known(released):
    reference = (released / "docs" / "patch-reference.md").read_text()
    variables = set(re.findall(r"\bGENESIS_[A-Z0-9_]+", reference))
    assert len(variables) > 100
    assert resolve(dict.fromkeys(variables, "")).warnings == ()
