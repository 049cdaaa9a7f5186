import pytest


@pytest.fixture
def patched_replay(switch_on, monkeypatch):
    """Returns a `Replay` through the Qwen3 parsers, with P61c's reader and P15 installed."""
    from genesis_lab.patches.serving._qwen3.adapter import Qwen3Parser
    from genesis_lab.patches.serving._replay import Replay

    monkeypatch.setattr(Qwen3Parser, "converter_class", Qwen3Parser.converter_class)
    switch_on("P15", "P27", "PN56")
    return Replay()
