"""Which factors each arm of a design has on, and which arms share a round."""

import itertools
import json
from collections.abc import Mapping, Sequence

from genesis_lab.errors import InputError
from genesis_lab.runs.servers import sweep as sweeps
from genesis_lab.runs.servers.arms import STOCK, Arm

ALL = "all"
MAX_FACTORS = {"factorial": 6, "screening": 32, "add-one": 63, "leave-one-out": 62, "blame": 62}
# Mirrored pairs in one round of a screen.
PAIRS_PER_ROUND = 4
Mixes = dict[str, tuple[str, ...]]


def _hadamard(size: int) -> list[list[bool]]:
    """Returns a Hadamard matrix whose first row is all true.

    It is Paley's where `size - 1` is prime, and else is made from one of half the size.
    """
    if size == 16:
        half = _hadamard(8)
        return [row + row for row in half] + [row + [not x for x in row] for row in half]
    prime = size - 1
    squares = {i * i % prime for i in range(1, prime)}
    rest = ([True, *((j - i) % prime in squares for j in range(prime))] for i in range(prime))
    return [[True] * size, *rest]


def _screening_mixes(factors: Sequence[str]) -> Mixes:
    """Follows each mix with its mirror, so that no interaction can pass for a main effect."""
    size = next(size for size in (8, 12, 16, 20, 24, 32) if size >= len(factors))
    rows = (
        tuple(factor for factor, on in zip(factors, row, strict=False) if on == side)
        for row in _hadamard(size)
        for side in (False, True)
    )
    names = itertools.chain([STOCK, ALL], (f"mix {i}" for i in itertools.count(1)))
    return dict(zip(names, rows, strict=False))


def mixes(design: str, factors: Sequence[str]) -> Mixes:
    """Returns, by arm, the factors that it has on."""
    if not 1 <= len(factors) <= MAX_FACTORS[design]:
        advice = " Screening takes more." if design == "factorial" and factors else ""
        raise InputError(f"a {design} design takes 1 to {MAX_FACTORS[design]} factors.{advice}")
    all_factors = tuple(factors)
    if design == "screening":
        return _screening_mixes(factors)
    if design == "add-one":
        return {STOCK: (), **{factor: (factor,) for factor in factors}}
    if design == "leave-one-out":
        without = {f"without {out}": tuple(f for f in factors if f != out) for out in factors}
        return {ALL: all_factors, **without, STOCK: ()}
    if design == "blame":
        return {ALL: all_factors, STOCK: ()}
    subsets = (s for n in range(len(factors) + 1) for s in itertools.combinations(factors, n))
    return {" + ".join(subset) or STOCK: subset for subset in subsets}


def refuse_shared_settings(factors: Mapping[str, Arm]) -> None:
    """Raises InputError if one factor would overwrite another's setting in a mix of the two."""
    settings = [
        (name, setting, value)
        for name, factor in factors.items()
        for setting, value in sweeps.settings_of(factor).items()
    ]
    for (name, setting, value), (other, other_setting, other_value) in itertools.combinations(
        settings, 2
    ):
        if sweeps.overlap(setting, other_setting) and value != other_value:
            levels = [level for _, own_setting, level in settings if own_setting == setting]
            example = json.dumps(levels) if setting == other_setting else "[...]"
            raise InputError(
                f"the factors {name!r} and {other!r} both set {min(setting, other_setting)}, so no "
                "arm can have both. Make them levels of one factor, in the place of `design` and "
                f"`factors`: `sweep: {{{min(setting, other_setting)}: {example}}}`."
            )


def schedule(design: str, arms: Sequence[str], rounds: int) -> list[list[str]]:
    """Returns the arms of each round, in the order in which they boot."""
    if design == "screening":
        size = 2 * PAIRS_PER_ROUND
        # Which of a pair goes first alternates, so that steady drift favours no factor.
        order = [arms[i ^ (i // 2 % 2)] for i in range(len(arms))]
        return [order[first : first + size] for first in range(0, len(arms), size)] * rounds
    # Each round starts one arm later, so drift within a round favours none of them.
    firsts = (number % len(arms) for number in range(rounds))
    return [[*arms[first:], *arms[:first]] for first in firsts]
