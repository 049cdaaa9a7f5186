"""Which factors each arm of a design has on, and which arms share a round."""

import itertools
from collections.abc import Sequence

from genesis_lab.errors import InputError
from genesis_lab.runs.servers.arms import STOCK

ALL = "all"
MAX_FACTORS = {"factorial": 6, "screening": 32, "add-one": 63, "leave-one-out": 62, "blame": 62}
# Mirrored pairs in one round of a screen.
PAIRS_A_ROUND = 4
Mixes = dict[str, tuple[str, ...]]


def _hadamard(size: int) -> list[list[bool]]:
    """Paley's, for a prime `size - 1`; or else two of half the size. Its first row is all true."""
    if size == 16:
        half = _hadamard(8)
        return [row + row for row in half] + [row + [not x for x in row] for row in half]
    prime = size - 1
    squares = {i * i % prime for i in range(1, prime)}
    rest = ([True, *((j - i) % prime in squares for j in range(prime))] for i in range(prime))
    return [[True] * size, *rest]


def _screen(factors: Sequence[str]) -> Mixes:
    """Each mix and then its mirror, so that no interaction of two can pass for one's effect."""
    size = next(size for size in (8, 12, 16, 20, 24, 32) if size >= len(factors))
    rows = (
        tuple(factor for factor, on in zip(factors, row, strict=False) if on == side)
        for row in _hadamard(size)
        for side in (False, True)
    )
    names = itertools.chain([STOCK, ALL], (f"mix {i}" for i in itertools.count(1)))
    return dict(zip(names, rows, strict=False))


def mixes(design: str, factors: Sequence[str]) -> Mixes:
    if not 1 <= len(factors) <= MAX_FACTORS[design]:
        more = " Screening takes more." if design == "factorial" and factors else ""
        raise InputError(f"a {design} design takes 1 to {MAX_FACTORS[design]} factors.{more}")
    every = tuple(factors)
    if design == "screening":
        return _screen(factors)
    if design == "add-one":
        return {STOCK: (), **{factor: (factor,) for factor in factors}}
    if design == "leave-one-out":
        without = {f"without {out}": tuple(f for f in factors if f != out) for out in factors}
        return {ALL: every, **without, STOCK: ()}
    if design == "blame":
        return {ALL: every, STOCK: ()}
    subsets = (s for n in range(len(factors) + 1) for s in itertools.combinations(factors, n))
    return {" + ".join(subset) or STOCK: subset for subset in subsets}


def schedule(design: str, arms: Sequence[str], rounds: int) -> list[list[str]]:
    """The arms of each round, in the order in which they boot."""
    if design == "screening":
        size = 2 * PAIRS_A_ROUND
        # Which of a pair goes first alternates, so that steady drift favours no factor.
        order = [arms[i ^ (i // 2 % 2)] for i in range(len(arms))]
        return [order[first : first + size] for first in range(0, len(arms), size)] * rounds
    # Each round starts one arm later, so drift within a round favours none of them.
    firsts = (number % len(arms) for number in range(rounds))
    return [[*arms[first:], *arms[:first]] for first in firsts]
