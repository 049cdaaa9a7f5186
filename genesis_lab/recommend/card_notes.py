"""Says what follows from the card's compute capability."""

from collections.abc import Iterator

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.recommend.request import Request


def _float_weight_bits(shape: ModelShape) -> set[int]:
    """Returns the bits of the checkpoint's floating-point formats: 8 for FP8, and 4 for FP4."""
    scheme = shape.setting("quantization_config")
    if not isinstance(scheme, dict):
        return set()
    formats = [group["weights"] for group in (scheme.get("config_groups") or {}).values()]
    bits = {weights["num_bits"] for weights in formats if weights.get("type") == "float"}
    return bits | {8} if scheme.get("quant_method") == "fp8" else bits


def _checkpoint_notes(request: Request) -> Iterator[str]:
    card = request.cards.card
    # With assumed bits, the config is not that of the checkpoint that will be served.
    bits = set() if request.assumed_bits else _float_weight_bits(request.shape)
    formats = {"FP8": (8, card.has_e4m3), "FP4": (4, card.has_fp4)}
    for name, (format_bits, has_arithmetic) in formats.items():
        if format_bits in bits and not has_arithmetic:
            yield (
                f"This card has no {name} arithmetic. vLLM runs the {name} weights through Marlin "
                "in 16 bits, so they save memory but do not shorten prefill."
            )
    if bits:
        yield "The recorded speeds are of INT4 weights. No record has a server with this format."


def card_notes(request: Request) -> Iterator[str]:
    """Yields what a user should know of the card, and of this checkpoint on it."""
    card = request.cards.card
    major, minor = card.capability
    if not card.name:
        yield f"A card without a name counts as SM {major}.{minor}, like an RTX 3090."
    if card.is_before_ampere:
        yield (
            f"On SM {major}.{minor}, GL3 to GL6 do not run and our other kernels are untested. So "
            "the cache is left as it is, and the recorded speeds do not apply."
        )
    elif not card.runs_gl3:
        yield (
            f"On SM {major}.{minor}, GL3 leaves attention to stock's kernels, so the speeds that "
            "were recorded with it do not apply."
        )
    yield from _checkpoint_notes(request)
