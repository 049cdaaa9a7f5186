import json
import os
import re

import pytest

from genesis_lab.catalogue import tuning_table
from genesis_lab.catalogue.tuning_table import Entry
from genesis_lab.errors import InputError
from genesis_lab.overlay import tuned

PACKAGED = tuning_table.read(tuning_table.PACKAGED)[0]
# Format 1 as it was released. Do not change this text.
FORMAT_1 = """{"format": 1, "entries": [
{"card": "A Card", "kernel": "tq-attention", "shape": {"format": "turboquant_k8v4", "heads": 12,
 "kv_heads": 2, "head_size": 256, "rows": 4}, "settings": {"tile_tokens": 32, "max_rows": 16,
 "warps": 2, "stages": 5, "programs_per_multiprocessor": 4}, "measured": {"date": "2026-12-25"}}
]}
"""
SHAPE = {"format": "turboquant_k8v4", "heads": 12, "kv_heads": 2, "head_size": 256, "rows": 4}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my table.json"


@pytest.fixture
def load_tables(path, monkeypatch):
    def load(card, table_path=path):
        monkeypatch.setenv(tuning_table.CARD_VARIABLE, card)
        tuned.load({tuning_table.PATH_VARIABLE: str(table_path)})

    yield load
    tuned.load({tuning_table.PATH_VARIABLE: "none"})


@pytest.mark.parametrize(
    "file_bytes",
    [
        FORMAT_1.encode(),
        FORMAT_1.replace("\n", "\r\n").encode("utf-8-sig"),
        FORMAT_1.encode("utf-16"),
        FORMAT_1.upper().replace("32,", "32.0,").encode(),
        re.sub(r": (\d+)", r': "\1"', FORMAT_1).replace("A Card", "A\xa0Card ").encode(),
    ],
    ids=["clean", "BOM and CRLF", "UTF-16", "capitals", "numbers as text"],
)
def test_format_1_reads_however_it_was_saved(path, load_tables, file_bytes):
    path.write_bytes(file_bytes)
    load_tables("a card")
    settings = tuned.settings("tq-attention", **SHAPE)
    assert list(settings.values()) == [32, 16, 2, 5, 4]
    assert {type(value) for value in settings.values()} == {int}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FORMAT_1[:80], "not JSON"),
        ("", "not JSON"),
        ("[" * 10**5, "not JSON"),
        ("[]", "not a mapping"),
        (FORMAT_1.replace('"format": 1', '"format": 2'), "format 2; this release reads 1"),
        (FORMAT_1.replace('"warps": 2', '"warps": 3'), "entry 1: warps cannot be 3"),
        (FORMAT_1.replace('"warps"', '"wraps"'), "nearest match is 'warps'"),
        (FORMAT_1.replace('"rows": 4', '"rows": 4.5'), "whole number of rows"),
        (FORMAT_1 + " " * 2**20, "larger than 1,024 KiB"),
    ],
    ids=lambda text: text[-20:].strip(),
)
def test_a_corrupt_table_is_named_left_alone_and_not_used(path, load_tables, text, cause):
    path.write_text(text)
    load_tables("A Card")
    (problem,) = tuned.tables.problems
    assert str(path) in problem and cause in problem and "The defaults apply" in problem
    assert tuned.settings("tq-attention", **SHAPE) == {}
    with pytest.raises(InputError, match="Move it aside"):
        tuning_table.add_to_user_table([PACKAGED], {tuning_table.PATH_VARIABLE: str(path)})
    assert path.read_text() == text


def test_a_named_table_that_is_missing_or_a_pipe_is_a_problem_too(path, load_tables):
    load_tables("A Card")
    assert "cannot be read" in tuned.tables.problems[0]
    os.mkfifo(path)
    load_tables("A Card")
    assert "not a plain file" in tuned.tables.problems[0]


def test_the_users_table_comes_before_the_packaged_one_and_none_drops_both(path, load_tables):
    def settings_with(table_path):
        load_tables(PACKAGED.card, table_path)
        return tuned.settings(PACKAGED.kernel, **PACKAGED.shape), tuned.lookups()[0]["source"]

    tuning_table.write(path, [])
    assert settings_with(path) == (PACKAGED.settings, "packaged")
    tuning_table.write(path, [Entry(PACKAGED.card, PACKAGED.kernel, PACKAGED.shape, {"warps": 8})])
    assert settings_with(path) == ({"warps": 8}, "user")
    assert settings_with("None") == ({}, "default")


def test_an_entry_serves_its_own_card_and_shape_up_to_its_rows():
    entries = [Entry("card", "k", SHAPE | {"rows": rows}, {"tuned_for": rows}) for rows in (4, 1)]

    def matched_rows(card="Card", **changes):
        entry = tuning_table.best_match(entries, card, "k", SHAPE | changes)
        return entry and entry.settings["tuned_for"]

    assert [matched_rows(rows=rows) for rows in (1, 2, 4, 5)] == [1, 4, 4, None]
    assert matched_rows("another") is None and matched_rows(heads=24) is None


def test_adding_replaces_its_own_entries_and_keeps_the_rest(tmp_path):
    environ = {"XDG_CONFIG_HOME": str(tmp_path)}
    foreign = Entry("card", "someones-kernel", {"rows": 1}, {"threshold": 0.5})
    tuning_table.add_to_user_table(
        [foreign, Entry("card", "tq-attention", SHAPE, {"warps": 2})], environ
    )
    newer = Entry("CARD", "tq-attention", SHAPE, {"warps": 8})
    path = tuning_table.add_to_user_table([newer], environ)
    assert path == tmp_path / "genesis-lab" / "tuning.json"
    assert tuning_table.read(path) == [foreign, newer]
    assert json.loads(path.read_text())["format"] == 1
