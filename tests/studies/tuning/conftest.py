from types import SimpleNamespace

import pytest

from genesis_lab.studies.tuning import search
from tests.studies.tuning.fake_bench import FakeBench


@pytest.fixture
def fake_gpu(monkeypatch, tmp_path):
    card = SimpleNamespace(name="Card", driver="1", bytes_by_process=dict)
    monkeypatch.setattr(search.gpus, "list_visible", lambda _: [card])
    monkeypatch.setattr(search, "Bench", FakeBench)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
