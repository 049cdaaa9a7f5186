"""The contenders' speeds over one another's, from their fresh boots alone.

The boot that got a config picked was probably a lucky one, so it is no evidence.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from genesis_lab.stats.effects import effects
from genesis_lab.studies.optimize.planning.space import Config
from genesis_lab.studies.optimize.planning.steps import Outcome, Stage


class Gain(NamedTuple):
    ratio: float
    low: float
    high: float
    # As `effects` words it.
    verdict: str

    @property
    def is_confirmed(self) -> bool:
        return self.verdict == "higher"


def ratios(boots: Iterable[tuple[Config, float]], baseline: Config) -> dict[Config, Gain]:
    """Returns each config's ratio to the baseline, given one value per boot."""
    boots = list(boots)
    configs = {str(config): config for config, _ in boots}
    if baseline not in configs.values():
        return {}
    rows = [(str(config), number, value) for number, (config, value) in enumerate(boots)]
    table = effects(pd.DataFrame(rows, columns=["arm", "boot", "value"]), str(baseline))
    return {configs[arm]: Gain(*rest) for arm, *rest in table.itertuples(index=False)}


def gains(
    outcomes: Iterable[Outcome], contenders: Sequence[Config], baseline: Config
) -> dict[Config, Gain]:
    rounds = (outcome for outcome in outcomes if outcome.step.stage is Stage.ROUND)
    boots = [(o.step.config, o.speed) for o in rounds if o.speed and o.step.config in contenders]
    return ratios(boots, baseline)
