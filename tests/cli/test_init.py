import shlex

import pytest

from genesis_lab import shipped
from genesis_lab.errors import InputError
from genesis_lab.shipped import copies
from tests.cli.test_commands import cli


def test_it_copies_everything_once_and_keeps_edits(tmp_path):
    home = tmp_path / "my lab; $(date)"
    first = copies.copy_into(home)
    assert set(first.values()) == {copies.WRITTEN}
    for folder in (shipped.NOTEBOOKS, shipped.EXPERIMENTS):
        for source in folder.glob("*.*y*"):
            assert source.is_dir() or (home / folder.name / source.name).is_file()

    edited = home / "experiments/quickstart.yaml"
    link = home / "notebooks/cliff.ipynb"
    edited.write_text("mine")
    link.unlink()
    link.symlink_to(tmp_path / "elsewhere")
    (home / "notebooks/tuning.ipynb").unlink()
    process = cli("init", home)
    assert process.returncode == 0 and "2 kept" in process.stdout and "1 written" in process.stdout
    assert edited.read_text() == "mine" and not (tmp_path / "elsewhere").exists()
    assert shlex.split(process.stdout.splitlines()[-1])[-1] == str(home)


def test_a_file_in_the_folders_place(tmp_path):
    (tmp_path / "lab").write_text("mine")
    with pytest.raises(InputError, match=r"cannot write to .*Not a directory"):
        copies.copy_into(tmp_path / "lab")
