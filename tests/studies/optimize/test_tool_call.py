"""The tool call's check, on written replies, since SmolLM2 calls no tool."""

import json
from types import SimpleNamespace

import pytest

from genesis_lab.runs.servers.real_use import RealUseTask
from genesis_lab.server.client import Reply, RequestRejected, ServerError
from genesis_lab.studies import registry
from tests.studies.optimize.made_up_rig import TINY, MadeUpRig, has_preset, optimize

CALL = Reply("", [{"name": "get_weather", "arguments": json.dumps({"city": "Porto"})}], 500)
OTHER_TOOL = Reply("", [{"name": "read_file", "arguments": '{"path": "Porto"}'}], 500)
BROKEN_ARGUMENTS = Reply("", [{"name": "get_weather", "arguments": '{"city": "Por'}], 500)
LEFT_IN_THE_TEXT = Reply("<tool_call><function=get_weather>", [], 500)
NO_PARSER = RequestRejected('"auto" tool choice requires --enable-auto-tool-choice')


def probe_result(*replies):
    """Runs the real probe against a server that gives these replies in turn."""
    pending = list(replies)

    def chat(*_, **options):
        assert options["tools"]
        if isinstance(pending[0], Exception):
            raise pending.pop(0)
        return pending.pop(0)

    client = SimpleNamespace(chat=chat, max_model_len=lambda: 8192)
    experiment = registry.load_experiment(TINY | {"probes": "agent", "soak_minutes": 0})
    server = SimpleNamespace(client=client, spec=experiment.yours, is_dead=False, failure_cause=str)
    return RealUseTask(experiment)(server)["probes"][0]


@pytest.mark.parametrize(
    ("yours", "patched", "result"),
    [
        ([CALL], [CALL], "passed"),
        ([LEFT_IN_THE_TEXT], [CALL], "passed"),
        ([CALL], [OTHER_TOOL], "failed"),
        ([CALL], [BROKEN_ARGUMENTS], "failed"),
        ([CALL], [LEFT_IN_THE_TEXT], "failed"),
        ([LEFT_IN_THE_TEXT], [ServerError("it broke off")], "failed"),
        ([LEFT_IN_THE_TEXT], [LEFT_IN_THE_TEXT], "not checked"),
        ([NO_PARSER, LEFT_IN_THE_TEXT], [NO_PARSER, LEFT_IN_THE_TEXT], "not checked"),
    ],
)
def test_a_reply_decides_whether_a_faster_config_wins(
    monkeypatch, tmp_path, yours, patched, result
):
    rig = MadeUpRig(tool_probe=lambda spec: probe_result(*(patched if has_preset(spec) else yours)))
    rig.install(monkeypatch)
    found = optimize(
        tmp_path, pin=["drafter=yours", "memory=yours", "max_num_batched_tokens=yours"]
    )
    (simple,) = found.run.journal.space.simple_configs
    assert [c.result for c in found.checks_of(simple) if c.name == "tool call"] == [result]
    assert (found.winner == simple) == (result != "failed")
