"""An arm: the patches, options, request fields and place in which it differs from the rest."""

import json
import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from genesis_lab.catalogue import plan
from genesis_lab.catalogue.registry import find_patch, installable_patches
from genesis_lab.errors import InputError
from genesis_lab.privacy import HIDDEN, is_secret, mask_secrets, may_be_saved
from genesis_lab.runs.experiment import is_recorded
from genesis_lab.schema import Section
from genesis_lab.server import options
from genesis_lab.server.spec import Container
from genesis_lab.workloads import request_fields

STOCK = "stock"
MAX_ARMS = 64


def split_if_text(value: Any) -> Any:
    """Lets a list be written as one text with commas."""
    return plan.split_list(value) if isinstance(value, str) else value


def canonical_patch_ids(entries: list[str]) -> list[str]:
    """Spells each id as the catalogue does. In an entry, `+` joins the patches of one arm."""

    def canonical(word: str) -> str:
        return word.lower() if word.lower() in plan.PRESETS else find_patch(word).id

    return list(dict.fromkeys("+".join(map(canonical, entry.split("+"))) for entry in entries))


def _check_patches(entries: list[str], info: ValidationInfo) -> list[str]:
    return entries if is_recorded(info) else canonical_patch_ids(entries)


def _variable_text(value: object) -> str:
    """Returns a YAML value as an environment variable holds it."""
    if isinstance(value, bool):
        return str(int(value))
    return "" if value is None else str(value)


def _is_plain_tunable(name: str) -> bool:
    """Returns whether a patch reads the variable, and shows it in its receipts."""
    tunables = (tunable for patch in installable_patches() for tunable in patch.tunables)
    return any(tunable.variable == name and not tunable.secret for tunable in tunables)


def _refuse_secret(name: str, text: str) -> None:
    if text != HIDDEN and may_be_saved(name, text):
        return
    if _is_plain_tunable(name):
        raise InputError(
            f"{name} would be saved in the run folder, so it cannot hold a secret unless its patch "
            "declares it with secret=True."
        )
    if text != HIDDEN:
        raise InputError(
            f"{name} would be saved in the run folder. Write {HIDDEN} as its value, and export it "
            "in your shell."
        )


def check_variables(variables: Any) -> Any:
    if not isinstance(variables, dict):
        return variables
    checked = {}
    for name, value in variables.items():
        if not name.isidentifier() or isinstance(value, dict | list) or "\0" in str(value):
            # NAME=value, written for NAME: value, is all one key.
            raise InputError(f"{mask_secrets('', name)!r} is not a variable with one plain value.")
        text = _variable_text(value)
        _refuse_secret(name, text)
        if name == plan.LIST_VARIABLE:
            raise InputError(f"use the key `patches` instead of {name}.")
        checked[name] = text
    return checked


def _check_variables(variables: Any, info: ValidationInfo) -> Any:
    if not (is_recorded(info) and isinstance(variables, dict)):
        return check_variables(variables)
    # An earlier release saved some secrets. Its runs still open, and show none.
    texts = {name: _variable_text(value) for name, value in variables.items()}
    return {name: text if may_be_saved(name, text) else HIDDEN for name, text in texts.items()}


def check_engine(engine: dict[str, Any]) -> dict[str, Any]:
    for name, value in engine.items():
        if is_secret("", json.dumps(value)):
            raise InputError(f"{name} holds a login, which would be saved in the run folder.")
    return options.check_experiment_options(engine)


def _check_engine(engine: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    return engine if is_recorded(info) else check_engine(engine)


def check_request(fields: dict[str, Any]) -> dict[str, Any]:
    fields = request_fields.normalised(fields)
    request_fields.check(fields)
    return fields


def _check_request(fields: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    return fields if is_recorded(info) else check_request(fields)


def _check_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^/\s?#]+(/[^\s?#]*)?", url.strip(), re.IGNORECASE):
        raise InputError("it is not an address such as http://127.0.0.1:8000.")
    if is_secret("", url):
        raise InputError("its login would be saved in the run folder; export VLLM_API_KEY instead.")
    return url.strip().rstrip("/").removesuffix("/v1")


Patches = Annotated[list[str], BeforeValidator(split_if_text), AfterValidator(_check_patches)]
Variables = Annotated[dict[str, str], BeforeValidator(_check_variables)]
EngineOptions = Annotated[dict[str, Any], AfterValidator(_check_engine)]
RequestFields = Annotated[dict[str, Any], AfterValidator(_check_request)]
Name = Annotated[str, Field(min_length=1, max_length=48, pattern=r"^[^\x00-\x1f\x7f]+$")]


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
    request: RequestFields = Field(default_factory=dict)
    python: str | None = None
    container: ContainerOptions | None = None
    url: Annotated[str, AfterValidator(_check_url)] | None = None

    @model_validator(mode="after")
    def _is_in_one_place(self) -> Self:
        if self.url and any(self.model_dump(exclude={"url", "request"}).values()):
            raise InputError(
                "a server at a `url` is measured as it is, so it takes no other key than `request`."
            )
        if self.python and self.container:
            raise InputError("give `python` or `container`, not both.")
        return self

    def plus(self, other: "Arm") -> "Arm":
        """Returns an arm with the changes of both. Where they disagree, the other's win."""
        return Arm.model_construct(
            patches=[*self.patches, *other.patches],
            engine=options.merge(self.engine, other.engine, keep_removals=True),
            env=self.env | other.env,
            request=options.merge(self.request, other.request, keep_removals=True),
            python=other.python or self.python,
            container=other.container or self.container,
            url=other.url or self.url,
        )
