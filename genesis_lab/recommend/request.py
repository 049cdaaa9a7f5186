"""The model, GPUs and purpose that a recommendation is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.catalogue.plan import RECOMMENDED
from genesis_lab.errors import InputError
from genesis_lab.recommend.drafter import Drafter
from genesis_lab.server.spec import ServerSpec
from genesis_lab.sizing.cards import Cards
from genesis_lab.sizing.fit import Fit, fit_on_gpu
from genesis_lab.workloads.purposes import Purpose


@dataclass(frozen=True)
class Request:
    model: str
    config: Mapping[str, Any]
    cards: Cards
    purpose: Purpose
    assumed_bits: float | None = None
    drafter: Drafter | None = None
    images: bool = False

    def __post_init__(self) -> None:
        if self.images and not self.has_vision_tower:
            raise InputError(f"--images needs a vision tower, and {self.model} has none.")
        if self.drafter:
            self.drafter.check_drafts_for(self.model, self.shape)

    @cached_property
    def shape(self) -> ModelShape:
        return ModelShape(self.config)

    @property
    def has_vision_tower(self) -> bool:
        return isinstance(self.config.get("vision_config"), dict)

    @property
    def tokens(self) -> int:
        """The context length to aim for: the purpose's, within the model's limit."""
        full_context = self.shape.size("max_position_embeddings")
        return min(self.purpose.max_model_len or full_context, full_context)

    def fit(self, engine: dict[str, Any]) -> Fit:
        """Returns the memory model for these vLLM options, with the recommended patches."""
        spec = ServerSpec(self.model, engine, patches=(RECOMMENDED,))
        fit = fit_on_gpu(spec, self.cards.card.gb, self.assumed_bits, self.config)
        if self.drafter and spec.drafter:
            deployment = replace(fit.deployment, draft_config=self.drafter.config)
            return replace(fit, deployment=deployment)
        return fit
