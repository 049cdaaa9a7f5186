import pytest
import torch

from genesis_lab.server.client import ServerError
from genesis_lab.server.local import LocalServer
from genesis_lab.server.spec import ServerSpec

pytestmark = [pytest.mark.gpu, pytest.mark.boot]
GIB = 2**30


def test_the_server_fits_the_emulated_card(tmp_path):
    engine = {"max_model_len": 256, "enforce_eager": True, "gpu_memory_utilization": 0.9}
    spec = ServerSpec("synthetic:tiny-dense", engine, card_gib=6)
    free_bytes_before = torch.cuda.mem_get_info()[0]
    with LocalServer(spec, "cuda", tmp_path / "log") as server:
        server.wait_until_ready()
        assert server.engine["gpu_memory_utilization"] < 0.9
        with server.peak_memory:
            assert server.client.generate([2, 3, 4], 8).output_tokens == 8
        assert torch.cuda.mem_get_info()[0] < 3 * GIB
        assert 3 * GIB < server.peak_memory.bytes <= 6 * GIB
    assert torch.cuda.mem_get_info()[0] > free_bytes_before - GIB


def test_a_card_larger_than_the_real_one_is_refused(tmp_path):
    spec = ServerSpec("synthetic:tiny-dense", card_gib=10_000)
    with (
        LocalServer(spec, "cuda", tmp_path / "log") as server,
        pytest.raises(ServerError, match="card_gib is 10000"),
    ):
        server.wait_until_ready()
