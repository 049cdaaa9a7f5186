"""The `copy`, `edit` and `agent` workloads, without a server."""

import ast
import difflib
import itertools
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from genesis_lab.studies.ablation.experiment import AblationExperiment
from genesis_lab.workloads import agent, perplexity
from genesis_lab.workloads.prompts import CODING_KINDS, Workload
from genesis_lab.workloads.scoring import Answer
from genesis_lab.workloads.source_files import FILES

REPOSITORY = Path(__file__).parents[2]
each_file = pytest.mark.parametrize("file", FILES, ids=lambda file: file.language)


class PlainChat:
    """A client whose tokens are the bytes of the messages."""

    def tokenize_chat(self, messages, **fields):
        self.fields = fields
        return list("".join(f"<{m['role']}>{m['content']}" for m in messages).encode())


def prompt_text(workload, request):
    return bytes(workload.prompt(PlainChat(), 1, request)).decode()


@each_file
def test_every_change_alters_the_file_and_most_lines_stay(file):
    text = file.text
    for change in file.changes:
        assert change.old in text and change.new != change.old, change.instruction
        text = text.replace(change.old, change.new)
    assert text == file.edited_text
    kept = difflib.SequenceMatcher(None, file.text.splitlines(), text.splitlines()).ratio()
    assert 0.8 < kept < 1


def test_the_edited_python_file_is_still_python():
    (file,) = (file for file in FILES if file.language == "python")
    names = {getattr(node, "name", None) for node in ast.walk(ast.parse(file.edited_text))}
    assert "needs_reorder" in names and "running_low" not in names


@pytest.mark.parametrize("number", range(len(FILES) + 1))
def test_a_copy_is_in_its_prompt_and_an_edit_is_not(number):
    file = FILES[number % len(FILES)]
    copy, edit = Workload(kind="copy"), Workload(kind="edit")
    assert copy.written_answer(number) == file.fenced(file.text)
    assert copy.written_answer(number) in prompt_text(copy, number)
    assert edit.written_answer(number) == file.fenced(file.edited_text)
    assert edit.written_answer(number) not in prompt_text(edit, number)
    assert file.text in prompt_text(edit, number) and file.instructions in prompt_text(edit, number)


def test_other_kinds_have_no_written_answer():
    assert Workload(kind="prose").written_answer(0) is None


@pytest.mark.parametrize("streams", [1, 3])
def test_each_turn_of_a_stream_extends_the_one_before_with_its_written_answer(streams):
    for request in range(streams * (agent.TURNS - 1)):
        before = agent.exchange(request, streams)
        after = agent.exchange(request + streams, streams).messages
        history = [*before.messages, {"role": "assistant", "content": before.answer}]
        assert after[: len(history)] == history and len(after) > len(history)


def test_two_conversations_share_little_more_than_the_system_prompt():
    workload = Workload(kind="agent", streams=2, requests=2)
    # Two warm-ups, both streams' first conversations, and the one that follows.
    openings = [prompt_text(workload, request) for request in (-2, -1, 0, 1, 2 * agent.TURNS)]
    shared = f"<system>{agent.SYSTEM_PROMPT}"
    for one, other in itertools.combinations(openings, 2):
        assert one.startswith(shared) and other.startswith(shared)
        assert one[: len(shared) + 20] != other[: len(shared) + 20]


def test_roles_alternate_as_strict_chat_templates_demand():
    roles = [message["role"] for message in agent.exchange(agent.TURNS - 1, 1).messages]
    assert roles == ["system", *["user", "assistant"] * (len(roles) // 2 - 1), "user"]


@pytest.mark.parametrize("kind", CODING_KINDS)
def test_thinking_is_off_unless_the_request_asks_for_it(kind):
    client = PlainChat()
    Workload(kind=kind).prompt(client, 1, 0)
    assert client.fields == {"chat_template_kwargs": {"enable_thinking": False}}
    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    Workload(kind=kind, request=thinking).prompt(client, 1, 0)
    assert client.fields == thinking


def test_the_reference_replays_each_trials_agent_turns_in_order():
    def answers(kind):
        return [Answer(trial, Workload(kind=kind), 1, 0, "digest", 10, (1, 2)) for trial in "ab"]

    assert len({answer.replay_key for answer in answers("agent")}) == 2
    assert len({answer.replay_key for answer in answers("copy")}) == 1
    assert not answers("agent")[0].is_batched


def test_a_run_records_the_digests_of_the_files_only_if_it_uses_them():
    assert AblationExperiment.from_keys({"workloads": "prose"}).input_digests() == {}
    digests = AblationExperiment.from_keys({"workloads": "edit"}).input_digests()
    assert set(digests) == {file.packaged_path.name for file in FILES}


def test_the_wheel_has_the_texts(tmp_path):
    # From a copy, since a build leaves folders beside its source.
    source = tmp_path / "source"
    for folder in ("genesis_lab", "kernels"):
        ignored = shutil.ignore_patterns("__pycache__", "shipped", "*.egg-info")
        shutil.copytree(REPOSITORY / folder, source / folder, ignore=ignored)
    for file in ("README.md", "pyproject.toml"):
        shutil.copy(REPOSITORY / file, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        for text in (perplexity.DEFAULT_TEXT, *(file.packaged_path for file in FILES)):
            assert wheel.read(text.relative_to(REPOSITORY).as_posix()) == text.read_bytes()
