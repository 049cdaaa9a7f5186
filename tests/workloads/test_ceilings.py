"""Probes a real server that answers, refuses, is slow, hangs and dies."""

import pytest

from genesis_lab.server import crashes
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec
from genesis_lab.workloads import ceilings
from genesis_lab.workloads.ceilings import Prober

pytestmark = pytest.mark.boot
SPEC = ServerSpec("synthetic:tiny-dense", {"max_model_len": 1024, "kv_cache_memory_bytes": 2**26})


def test_each_outcome(tmp_path, monkeypatch):
    with LocalServer(SPEC, "cpu", tmp_path / "log") as server:
        server.wait_until_ready()
        probe = Prober(
            server,
            longest=2000,
            output_tokens=2,
            turn_tokens=256,
            streams=2,
            repeats=2,
            tokens_per_second=1,
        )
        (engine,) = (
            process
            for process in server.process.tree()
            if "EngineCore" in process.name() + str(process.cmdline())
        )

        alone = probe("prompt", 600)
        chat = probe("chat", 600)
        assert (alone.outcome, alone.cached_tokens) == (ceilings.SERVED, 0)
        assert (chat.outcome, chat.cached_tokens) == (ceilings.SERVED, 2 * (256 + 512))
        assert probe("prompt", 1022).outcome == ceilings.SERVED
        assert probe("prompt", 1100).outcome == ceilings.REJECTED

        # Stopped for one request alone, the engine is merely slow.
        send = Prober._send

        def stalled(prober, prompt, timeout):
            engine.suspend()
            try:
                return send(prober, prompt, timeout=0.5)
            finally:
                engine.resume()

        with monkeypatch.context() as slow:
            slow.setattr(Prober, "_send", stalled)
            assert probe("prompt", 100).outcome == ceilings.TIMED_OUT
        assert server.client.generate([2], 1).output_tokens == 1

        with monkeypatch.context() as hanging:
            hanging.setattr(server, "stop", engine.resume)
            engine.suspend()
            assert probe("prompt", 100, timeout_multiplier=0.004).outcome == ceilings.HUNG

        engine.kill()
        death = probe("prompt", 100)
        assert (death.outcome, death.was_fatal) == (crashes.OTHER_CRASH, True)
        assert server.process.exit_status is not None
