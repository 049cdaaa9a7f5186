"""What every study of servers may say: a model, its options, and arms that differ from them."""

import json
import os
import re
import shlex
import shutil
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from genesis_lab.catalogue import plan
from genesis_lab.catalogue.registry import find_patch
from genesis_lab.errors import InputError, unknown
from genesis_lab.files import file_digest
from genesis_lab.privacy import is_secret
from genesis_lab.schema import Section, lower_case
from genesis_lab.server import compose, models, options, synthetic
from genesis_lab.server.spec import Container, Device, ServerSpec
from genesis_lab.studies.ablation.designs import STOCK
from genesis_lab.workloads.real_use import PROBES

MAX_ARMS = 64


def words(value: Any) -> Any:
    return plan.split_list(value) if isinstance(value, str) else value


def patch_ids(words: list[str]) -> list[str]:
    """Ids as the catalogue spells them. `+` joins the patches of one arm."""

    def spelt(word: str) -> str:
        return word.lower() if word.lower() in plan.PRESETS else find_patch(word).id

    return list(dict.fromkeys("+".join(map(spelt, word.split("+"))) for word in words))


def _variables(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    variables = {}
    for name, value in given.items():
        if not name.isidentifier() or isinstance(value, dict | list) or "\0" in str(value):
            raise InputError(f"{name!r} is not a variable with one plain value.")
        text = str(int(value)) if isinstance(value, bool) else "" if value is None else str(value)
        if is_secret(name, text):
            raise InputError(f"{name} would be saved in the run folder; export it in your shell.")
        if name == plan.LIST_VARIABLE:
            raise InputError(f"use the key `patches` instead of {name}.")
        variables[name] = text
    return variables


def _engine(given: dict[str, Any]) -> dict[str, Any]:
    for name, value in given.items():
        if is_secret("", json.dumps(value)):
            raise InputError(f"{name} holds a login, which would be saved in the run folder.")
    return options.checked(given)


def _probes(names: list[str]) -> list[str]:
    chosen = [name.lower().replace("_", "-") for name in names]
    for name in sorted({*chosen} - {*PROBES, "all"}):
        raise unknown("probe", name, [*PROBES, "all"])
    return [name for name in PROBES if name in chosen or "all" in chosen]


Patches = Annotated[list[str], BeforeValidator(words), AfterValidator(patch_ids)]
Variables = Annotated[dict[str, str], BeforeValidator(_variables)]
EngineOptions = Annotated[dict[str, Any], AfterValidator(_engine)]
Name = Annotated[str, Field(min_length=1, max_length=48, pattern=r"^[^\x00-\x1f\x7f]+$")]


def _address(url: str) -> str:
    if not re.fullmatch(r"https?://[^/\s?#]+(/[^\s?#]*)?", url.strip(), re.IGNORECASE):
        raise InputError("it is not an address such as http://127.0.0.1:8000.")
    if is_secret("", url):
        raise InputError("its login would be saved in the run folder; export VLLM_API_KEY instead.")
    return url.strip().rstrip("/").removesuffix("/v1")


def _command(text: str) -> str:
    if not shlex.split(text):
        raise InputError("it is empty.")
    return text


class ContainerOptions(Section):
    image: str | None = None
    compose: str | None = None
    service: str | None = None

    @property
    def spec(self) -> Container:
        return Container(self.image, self.compose, self.service)

    @model_validator(mode="after")
    def _says_what_to_start(self) -> Self:
        if not (self.image or self.compose) or bool(self.compose) != bool(self.service):
            raise InputError("give an `image`, or a `compose` file and its `service`.")
        return self


class Arm(Section):
    patches: Patches = Field(default_factory=list)
    engine: EngineOptions = Field(default_factory=dict)
    env: Variables = Field(default_factory=dict)
    python: str | None = None
    container: ContainerOptions | None = None
    url: Annotated[str, AfterValidator(_address)] | None = None

    @model_validator(mode="after")
    def _is_in_one_place(self) -> Self:
        if self.url and any(self.model_dump(exclude={"url"}).values()):
            raise InputError("a server at a `url` is measured as it is, so it takes no other key.")
        if self.python and self.container:
            raise InputError("give `python` or `container`, not both.")
        return self

    def plus(self, other: "Arm") -> "Arm":
        return Arm.model_construct(
            patches=[*self.patches, *other.patches],
            engine=options.merged(self.engine, other.engine, keep_removals=True),
            env=self.env | other.env,
            python=other.python or self.python,
            container=other.container or self.container,
        )


class ServerExperiment(Section):
    # Keys that change how much is measured or how it is read, but not what a trial is.
    FREE_KEYS: ClassVar[set[str]] = {"title", "timeout_seconds"}

    study: str
    title: str = Field("", max_length=200)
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
    timeout_seconds: float = Field(1800, gt=0, le=10**6)
    probes: Annotated[list[str], BeforeValidator(words), AfterValidator(_probes)] = Field(
        default_factory=list
    )
    soak_minutes: float | None = Field(None, gt=0, le=10**4)
    score_command: Annotated[str, AfterValidator(_command)] | None = None

    @property
    def has_real_use(self) -> bool:
        return bool(self.probes or self.soak_minutes or self.score_command)

    @cached_property
    def all_arms(self) -> dict[str, Arm]:
        return self._named_arms()

    def _named_arms(self) -> dict[str, Arm]:
        """`patches` stands for a stock arm and one arm for each entry."""
        arms = {STOCK: Arm()} if self.patches or not self.arms else {}
        return arms | {entry: Arm(patches=[entry]) for entry in self.patches} | self.arms

    @cached_property
    def servers(self) -> dict[str, ServerSpec]:
        return {name: self._server(arm) for name, arm in self.all_arms.items()}

    def _server(self, arm: Arm) -> ServerSpec:
        if arm.url:
            return ServerSpec(self.model, url=arm.url)
        engine = options.merged(self.engine, arm.engine)
        if self.dummy_weights:
            engine["load_format"] = "dummy"
        if self.synthetic_acceptance and engine.get("speculative_config"):
            engine["speculative_config"] = engine["speculative_config"] | {
                "rejection_sample_method": "synthetic",
                "synthetic_acceptance_length": self.synthetic_acceptance,
            }
        patches = tuple(patch for entry in arm.patches for patch in entry.split("+"))
        inside = None if arm.python else arm.container or self.container
        return ServerSpec(
            self.model,
            engine,
            self.env | arm.env,
            patches,
            card_gib=self.card_gib,
            python=arm.python,
            container=inside.spec if inside else None,
            consumer_kernels=self.consumer_kernels,
        )

    def arm_named(self, name: str | None) -> str:
        """By default the last."""
        if name and name not in self.servers:
            raise unknown("arm", name, self.servers)
        return name or list(self.servers)[-1]

    def check_for(self, device: Device) -> None:
        """What can be known only on the machine that is to run it."""
        for server in self.servers.values():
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
        """Of the files that it names. One that changed would change what a trial is."""
        files = {s.container.compose for s in self.servers.values() if s.container}
        return {Path(file).name: file_digest(file) for file in sorted(filter(None, files))}

    @model_validator(mode="after")
    def _arms_can_run(self) -> Self:
        if twice := set(self.patches) & set(self.arms):
            raise InputError(f"the arm {min(twice)!r} is in both `patches` and `arms`.")
        if len(self.servers) > MAX_ARMS:
            raise InputError(f"there are {len(self.servers)} arms, and the limit is {MAX_ARMS}.")
        if self.synthetic_acceptance and not any(s.speculation for s in self.servers.values()):
            raise InputError("synthetic_acceptance needs engine.speculative_config.")
        for name, server in self.servers.items():
            try:
                self._check_server(server)
            except InputError as error:
                raise InputError(f"arm {name!r}: {error}") from None
        return self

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
