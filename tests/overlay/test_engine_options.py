import pytest
import torch

from genesis_lab.overlay.engine_options import describe
from genesis_lab.server.options import known_options


@pytest.mark.skipif(torch.cuda.is_available(), reason="the packaged list is made on a CPU")
def test_the_packaged_options_are_those_of_the_installed_vllm():
    assert known_options() == describe(), "run `make engine-options`"
