"""Asks `fit` whether a config can meet the needs, and corrects it from the boots' logs."""

import contextlib
import math
from dataclasses import replace
from typing import Any

from genesis_lab.catalogue.features import derive_features
from genesis_lab.errors import InputError
from genesis_lab.patches.layers._reserves import NO_ROOM
from genesis_lab.server import log, options
from genesis_lab.server.spec import Device, ServerSpec
from genesis_lab.sizing import calibration
from genesis_lab.sizing.allowances import Allowances
from genesis_lab.sizing.fit import FREE, HEAD_COPY, INT8_PREFILL, LIGHT, LIKELY, Fit
from genesis_lab.sizing.on_device import fit_on_device
from genesis_lab.studies.optimize import jobs
from genesis_lab.studies.optimize.levels import FAST_GAIN, RECOMMENDED_GAIN
from genesis_lab.studies.optimize.planning.ranking import Forecast
from genesis_lab.studies.optimize.planning.space import Config
from genesis_lab.studies.optimize.run import OptimizeRun
from genesis_lab.studies.optimize.wishes import MEMORY, SIZED
from genesis_lab.workloads.purposes import TYPICAL_TOKENS

# A config that fits only if every allowance is at its low end.
SLIM_CHANCE = 0.3
MIB = 2**20
# By the part of the memory that it needs: a patch, and roughly the log speed that goes with it.
_MAY_STEP_ASIDE = {HEAD_COPY: ("GL5", 0.15), INT8_PREFILL: ("GL7", FAST_GAIN - RECOMMENDED_GAIN)}


class MemoryGate:
    def __init__(self, run: OptimizeRun, device: Device) -> None:
        self._run = run
        self._device = device
        self._needs = run.journal.needs
        self._own_patch_ids = set(run.experiment.yours.plan.named)
        # By config, the allowances that its log measured.
        self._measured: dict[Config, Allowances] = {}
        self._logs_read: set[str] = set()
        self._forecasts: dict[Config, Forecast] = {}

    def learn(self) -> None:
        """Reads the new logs. Even a boot that was refused has measured its weights."""
        for step, trials in self._run.steps():
            for trial in trials:
                if trial.id in self._logs_read or trial.round is None or self._device == "cpu":
                    continue
                self._logs_read.add(trial.id)
                self._forecasts.clear()
                fit = fit_on_device(self._run.server_of(step.config), self._device)
                with contextlib.suppress(InputError, OSError):
                    text = log.tail(self._run.folder / "trials" / f"{trial.id}.log")
                    if fit:
                        self._measured[step.config] = calibration.calibrate(fit, text).allowances

    def _allowances(self, config: Config) -> Allowances | None:
        """Returns those of the fullest log, and of such the most similar config's."""

        def merit(other: Config) -> tuple[int, int]:
            shared_levels = sum(one == two for one, two in zip(config, other, strict=True))
            return len(self._measured[other].measured), shared_levels

        return self._measured[max(self._measured, key=merit)] if self._measured else None

    def _fit(self, config: Config, spec: ServerSpec) -> Fit | None:
        fit = fit_on_device(spec, self._device)
        allowances = self._allowances(config)
        if not (fit and allowances):
            return fit
        # The log is of other settings, which can change what the allocator keeps.
        factor = allowances.headroom_factor
        spread = factor.around(factor.likely, calibration.HEADROOM_SPREAD * factor.likely)
        return replace(fit, allowances=allowances._replace(headroom_factor=spread))

    def _needed_blocks(self, fit: Fit) -> int:
        typical_blocks = fit.layout.blocks_needed(min(TYPICAL_TOKENS, self._needs.context))
        # Long requests take turns, so the cache need not hold a full one beside the others.
        at_once = self._needs.requests_at_once * typical_blocks
        return 1 + max(fit.layout.blocks_needed(self._needs.context), at_once)

    def _is_sized(self, config: Config) -> bool:
        return self._run.journal.space.levels(config)[MEMORY].label == SIZED

    def changes(self, config: Config) -> dict[str, Any]:
        """Returns the keys of the config's arm. A sized cache holds just what the needs ask."""
        changes: dict[str, Any] = {}
        for level in self._run.journal.space.levels(config).values():
            changes = options.merge(changes, level.changes, keep_removals=True)
        if not self._is_sized(config):
            return changes
        if fit := fit_on_device(self._run.experiment.server_with(changes), self._device):
            # With a block to spare, in case vLLM counts otherwise.
            size = math.ceil((self._needed_blocks(fit) + 1) * fit.layout.block_bytes / MIB) * MIB
            changes["engine"] = changes["engine"] | {"kv_cache_memory_bytes": size}
        return changes

    def _meets_needs(self, fit: Fit, case: int, is_sized: bool) -> bool:
        length = fit.deployment.max_model_len
        if fit.longest_prompt(case, length) < self._needs.context:
            return False
        # vLLM leaves no room by itself beside a cache of a given size.
        headroom = fit.counted_headroom * fit.allowances.headroom_factor[case]
        if is_sized and fit.breakdown(case, length)[FREE] < headroom:
            return False
        return fit.blocks(case, length) >= self._needed_blocks(fit)

    def _has_an_idle_patch(self, fit: Fit) -> bool:
        """Whether it lists a patch that the user did not, and that has nothing to do here."""
        spec, on_gpu = fit.deployment.spec, self._device == "cuda"
        features = derive_features(spec.engine, fit.deployment.model, on_gpu=on_gpu, has_e4m3=False)
        plan = fit.deployment.plan
        added = set(plan.named) - self._own_patch_ids
        return any(patch.id in added and not patch.applies(features) for patch in plan.patches)

    def _loss(self, config: Config, fit: Fit) -> float:
        parts = fit.parts_stepping_aside(LIKELY, fit.deployment.max_model_len)
        boots = (
            jobs.timed_boots(self._run, tried.name) if (tried := self._run.tried(config)) else []
        )
        if boots:
            # Its own server knows better.
            receipts = boots[0].result["receipts"]
            checks = [item for receipt in receipts for item in receipt.get("checks", {}).items()]
            no_room = {id_ for id_, check in checks if check["reason"].startswith(NO_ROOM)}
            parts = {part for part, (id_, _) in _MAY_STEP_ASIDE.items() if id_ in no_room}
        return sum(_MAY_STEP_ASIDE[part][1] for part in parts)

    def _forecast(self, config: Config) -> Forecast:
        is_sized = self._is_sized(config)
        fit = self._fit(config, self._run.experiment.server_with(self.changes(config)))
        if fit is None:
            # Only a boot can tell, and there is no size to give the cache.
            return Forecast(chance=0 if is_sized else 1)
        loss = self._loss(config, fit)
        if self._has_an_idle_patch(fit):
            return Forecast(0, loss)
        if self._meets_needs(fit, LIKELY, is_sized):
            return Forecast(1, loss)
        return Forecast(SLIM_CHANCE if self._meets_needs(fit, LIGHT, is_sized) else 0, loss)

    def forecast(self, config: Config) -> Forecast:
        """Its chance is 1 if it is likely to meet the needs, and 0 if it is not worth a boot."""
        if config not in self._forecasts:
            self._forecasts[config] = self._forecast(config)
        return self._forecasts[config]
