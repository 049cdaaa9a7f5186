"""GL10 and GL11 in real servers on a GPU, beside stock. `drafts-output-hybrid` checks GL9."""

import pytest

from genesis_lab.server import synthetic
from tests.patches.layers.heads.test_served import SAMPLED, engaged, served

pytestmark = [pytest.mark.boot, pytest.mark.slow, pytest.mark.gpu]

MTP = {"speculative_config": {"method": "mtp", "num_speculative_tokens": 3}}
PROMPTS = [list(range(first, first + 30)) for first in (2, 15, 30)]


def answers(server, **sampling):
    return [server.client.generate(prompt, 48, **sampling).token_ids for prompt in PROMPTS]


@pytest.mark.parametrize("engine", [MTP, {}], ids=["drafts", "no drafts"])
def test_the_convolution_and_the_cut_give_stocks_tokens(tmp_path, engine):
    patch_lists = (), ("GL10", "GL11")
    with served(tmp_path, synthetic.TINY_HYBRID_MTP, engine, *patch_lists) as (stock, patched):
        assert answers(patched) == answers(stock)
        assert engaged(patched, "GL11") == 0
        top_k = SAMPLED | {"top_p": 1}
        assert answers(patched, **top_k) == answers(stock, **top_k) != answers(stock)
        assert engaged(patched, "GL11") > 0
        assert (engaged(patched, "GL10") > 0) == bool(engine)
