"""Requests for advice, and the configs that its tests share."""

from genesis_lab.recommend.drafter import Drafter
from genesis_lab.recommend.request import Request
from genesis_lab.server import synthetic
from genesis_lab.sizing.cards import parse_cards
from genesis_lab.workloads.purposes import find_purpose
from tests.sizing.configs import HYBRID, TOWER

# As its makers publish it: in 16 bits, and with a vision tower.
QWEN_27B = HYBRID | {"quantization_config": None, "vision_config": TOWER}
QWEN_35B = synthetic.MODELS[synthetic.SHAPE_35B_INT4]
GEMMA = synthetic.MODELS[synthetic.SHAPE_GEMMA_31B]
DFLASH2 = synthetic.MODELS[synthetic.DFLASH2_27B]


def request(config, card="24", purpose="long-context", bits=None, drafter=None, images=False):
    cards = parse_cards(card) if isinstance(card, str) else card
    named_drafter = drafter and Drafter("drafter", drafter)
    return Request("model", config, cards, find_purpose(purpose), bits, named_drafter, images)
