"""What every study of servers may say: a model, its options, and arms that differ from them."""

import itertools
import os
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from genesis_lab.catalogue import plan
from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.registry import all_patches
from genesis_lab.errors import InputError, unknown
from genesis_lab.files import file_digest
from genesis_lab.runs.experiment import Experiment, is_recorded
from genesis_lab.runs.servers import sweep as sweeps
from genesis_lab.runs.servers.arms import (
    MAX_ARMS,
    STOCK,
    Arm,
    ContainerOptions,
    EngineOptions,
    Name,
    Patches,
    Variables,
    split_if_text,
)
from genesis_lab.runs.servers.patch_info import PatchInfo
from genesis_lab.runs.servers.sweep import Sweep
from genesis_lab.schema import lower_case
from genesis_lab.server import compose, models, options, precision, shell_secrets, synthetic
from genesis_lab.server.spec import Device, ServerSpec
from genesis_lab.workloads.real_use import PROBES


def _check_probes(names: list[str]) -> list[str]:
    chosen = [name.lower().replace("_", "-") for name in names]
    for name in sorted({*chosen} - {*PROBES, "all"}):
        raise unknown("probe", name, [*PROBES, "all"])
    return [name for name in PROBES if name in chosen or "all" in chosen]


def _check_command(text: str) -> str:
    if not shlex.split(text):
        raise InputError("it is empty.")
    return text


def _is_installed(word: str) -> bool:
    return word in plan.PRESETS or word in all_patches()


def _patch_words(arm: Arm) -> list[str]:
    return [word for entry in arm.patches for word in entry.split("+")]


class ServerExperiment(Experiment):
    model: str = Field(models.DEFAULT, min_length=1)
    device: Annotated[Literal["auto", "cpu", "cuda"], BeforeValidator(lower_case)] = "auto"
    engine: EngineOptions = Field(default_factory=dict)
    env: Variables = Field(default_factory=dict)
    dummy_weights: bool = False
    synthetic_acceptance: float | None = Field(None, ge=1)
    card_gib: float | None = Field(None, gt=0)
    consumer_kernels: bool = False
    container: ContainerOptions | None = None

    patches: Patches = Field(default_factory=list)
    arms: dict[Name, Arm] = Field(default_factory=dict)
    sweep: Sweep = Field(default_factory=dict)
    timeout_seconds: float = Field(1800, gt=0, le=10**6)
    probes: Annotated[list[str], BeforeValidator(split_if_text), AfterValidator(_check_probes)] = (
        Field(default_factory=list)
    )
    soak_minutes: float | None = Field(None, gt=0, le=10**4)
    score_command: Annotated[str, AfterValidator(_check_command)] | None = None

    # From a run's header, by id.
    _recorded_patches: dict[str, PatchInfo] = PrivateAttr(default_factory=dict)

    @classmethod
    def superseded_keys(cls, overrides: set[str]) -> set[str]:
        """The override `patches` replaces all of a file's arms, and what was said of them."""
        return {"arms", "sweep", "title"} if "patches" in overrides else set()

    @classmethod
    def from_header(cls, header: Mapping[str, Any], /, **overrides: Any) -> Self:
        experiment = super().from_header(header, **overrides)
        known = {field.name for field in fields(PatchInfo)}
        experiment._recorded_patches = {
            patch_id: PatchInfo(**{key: info[key] for key in known & info.keys()})
            for patch_id, info in header.get("patches", {}).items()
        }
        return experiment

    @property
    def has_real_use(self) -> bool:
        return bool(self.probes or self.soak_minutes or self.score_command)

    @cached_property
    def all_arms(self) -> dict[str, Arm]:
        return self._named_arms()

    def _unswept_arms(self) -> dict[str, Arm]:
        """`patches` stands for a stock arm and one arm for each entry."""
        stock = {STOCK: Arm()} if self.patches or not self.arms else {}
        patched = {entry: Arm.model_construct(patches=[entry]) for entry in self.patches}
        return stock | patched | self.arms

    @cached_property
    def swept_arms(self) -> dict[str, tuple[str, sweeps.Levels]]:
        """By each arm of a sweep, the arm that it was made from, and its levels."""
        bases = self._unswept_arms() if self.sweep else {}
        return {
            sweeps.arm_name(base if self.patches or self.arms else None, levels): (base, levels)
            for base in bases
            for levels in sweeps.combinations(self.sweep)
        }

    def _named_arms(self) -> dict[str, Arm]:
        bases = self._unswept_arms()
        swept = {
            name: sweeps.at_levels(bases[base], levels)
            for name, (base, levels) in self.swept_arms.items()
        }
        return swept or bases

    @cached_property
    def servers(self) -> dict[str, ServerSpec]:
        return {name: self._server(arm) for name, arm in self.all_arms.items()}

    def _server(self, arm: Arm) -> ServerSpec:
        if arm.url:
            return ServerSpec(self.model, url=arm.url)
        engine = options.merge(self.engine, arm.engine)
        if self.dummy_weights:
            engine["load_format"] = "dummy"
        if self.synthetic_acceptance and engine.get("speculative_config"):
            engine["speculative_config"] = engine["speculative_config"] | {
                "rejection_sample_method": "synthetic",
                "synthetic_acceptance_length": self.synthetic_acceptance,
            }
        words = _patch_words(arm)
        # In someone else's run. Its flag keeps the arm apart from stock, and plans nothing.
        missing = {f"GENESIS_ENABLE_{w.upper()}": "1" for w in words if not _is_installed(w)}
        container = None if arm.python else arm.container or self.container
        return ServerSpec(
            self.model,
            engine,
            self.env | arm.env | missing,
            tuple(filter(_is_installed, words)),
            card_gib=self.card_gib,
            python=arm.python,
            container=container.spec if container else None,
            consumer_kernels=self.consumer_kernels,
        )

    def missing_patches(self, arm: str) -> list[str]:
        """Returns the patches of a recorded arm that are not installed on this machine."""
        if arm not in self.all_arms:
            return []
        return [word for word in _patch_words(self.all_arms[arm]) if not _is_installed(word)]

    def planned_patches(self, arm: str) -> list[str]:
        return [*self.servers[arm].plan.settings, *self.missing_patches(arm)]

    def lossy_patches(self, arm: str) -> list[str]:
        missing = [id_ for id_ in self.missing_patches(arm) if not self.patch_info(id_).exact]
        return [*precision.lossy_patches(self.servers[arm]), *missing]

    def patch_info(self, patch_id: str) -> PatchInfo:
        patch = all_patches().get(patch_id)
        if isinstance(patch, Patch):
            return PatchInfo.from_patch(patch)
        return self._recorded_patches.get(patch_id, PatchInfo())

    def patch_infos(self) -> dict[str, PatchInfo]:
        """Describes every patch that some arm installs."""
        ids = (patch_id for arm in self.servers for patch_id in self.planned_patches(arm))
        return {patch_id: self.patch_info(patch_id) for patch_id in ids}

    def arm_named(self, name: str | None) -> str:
        """Returns that arm's name, or by default the last arm's."""
        if name and name not in self.servers:
            raise unknown("arm", name, self.servers)
        return name or list(self.servers)[-1]

    def check_for(self, device: Device) -> None:
        """Checks what can be known only on the machine that is to run it."""
        for server in self.servers.values():
            shell_secrets.check(server, os.environ)
            if server.container:
                compose.check(server.container)
            if server.python and not shutil.which(os.path.expanduser(server.python)):  # noqa: PTH111
                raise InputError(f"the interpreter {server.python!r} does not exist.")
        if self.score_command and not shutil.which(program := shlex.split(self.score_command)[0]):
            raise InputError(f"score_command starts with {program!r}, which is no program here.")
        # A container's model may lie in one of its own mounts.
        if not all(server.url or server.container for server in self.servers.values()):
            models.check(self.model, self.engine.get("revision"))

    def input_digests(self) -> dict[str, str]:
        """Hashes the files that it names, since a change in one would change what a trial is."""
        files = {s.container.compose for s in self.servers.values() if s.container}
        return {Path(file).name: file_digest(file) for file in sorted(filter(None, files))}

    @model_validator(mode="after")
    def _validate(self, info: ValidationInfo) -> Self:
        if not is_recorded(info):
            self._check_can_run()
        return self

    def _check_can_run(self) -> None:
        if twice := set(self.patches) & set(self.arms):
            raise InputError(f"the arm {min(twice)!r} is in both `patches` and `arms`.")
        self._check_sweep()
        if len(self.servers) > MAX_ARMS:
            raise InputError(f"there are {len(self.servers)} arms, and the limit is {MAX_ARMS}.")
        if self.synthetic_acceptance and not any(s.speculation for s in self.servers.values()):
            raise InputError("synthetic_acceptance needs engine.speculative_config.")
        for name, server in self.servers.items():
            try:
                self._check_server(server)
            except InputError as error:
                raise InputError(f"arm {name!r}: {error}") from None

    def _check_sweep(self) -> None:
        changes_servers = any(not factor.startswith(sweeps.REQUEST_PREFIX) for factor in self.sweep)
        for name, arm in self.arms.items() if self.sweep else ():
            if arm.url and changes_servers:
                raise InputError(
                    f"arm {name!r} is measured as it is, so only `request` can be swept."
                )
            for setting, factor in itertools.product(sweeps.settings_of(arm), self.sweep):
                if sweeps.overlap(setting, factor):
                    raise InputError(f"arm {name!r} sets {setting}, and `sweep` sets {factor}.")

    def _check_server(self, server: ServerSpec) -> None:
        if server.plan.warnings:
            raise InputError(server.plan.warnings[0])
        if server.drafter and server.drafter.lower().startswith(synthetic.PREFIX):
            models.check(server.drafter)
        for model in (server.model, server.drafter):
            if model in synthetic.WITHOUT_WEIGHTS and not (server.dummy_weights or server.url):
                raise InputError(f"{model} has no weights; set dummy_weights: true.")
        if server.model == synthetic.DFLASH2_27B:
            raise InputError(f"{server.model} is a drafter: name it in speculative_config.model.")
