"""What an experiment of `optimize` may say: the user's config, and what they need of it."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from genesis_lab.errors import InputError
from genesis_lab.files import file_digest
from genesis_lab.runs.checks.experiment import TimedExperiment, Workloads
from genesis_lab.runs.experiment import is_recorded
from genesis_lab.runs.servers.arms import Arm
from genesis_lab.schema import lower_case
from genesis_lab.server.options import read_integer
from genesis_lab.server.spec import ServerSpec
from genesis_lab.studies.optimize import wishes
from genesis_lab.workloads import prompt_file, request_fields
from genesis_lab.workloads.purposes import find_purpose

YOURS = "yours"
MIN_CONTEXT = 256
# A run with no more boots than this confirms in two rounds, and any other in three.
FEW_BOOTS = 30


def _tokens(value: Any) -> int | None:
    """Reads a length as vLLM does: 128K is 131,072 and 128k is 128,000."""
    return read_integer({"it": str(value).strip().replace(",", "")}, "it")


def _percent(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return 0 if lower_case(value) == "none" else value.strip().removesuffix("%")


def _check_wishes(given: Any, info: ValidationInfo) -> Any:
    return given if is_recorded(info) else wishes.checked(given)


Wishes = Annotated[dict[str, list[Any]], BeforeValidator(_check_wishes)]


class OptimizeExperiment(TimedExperiment):
    """`engine`, `env` and `patches` together are the user's own config."""

    FREE_KEYS: ClassVar[set[str]] = TimedExperiment.FREE_KEYS | {"hours"}
    IDENTIFYING_KEYS: ClassVar[set[str]] = {"hours", "context"}

    study: Annotated[Literal["optimize"], BeforeValidator(lower_case)] = "optimize"
    context: Annotated[int | None, BeforeValidator(_tokens)] = Field(None, ge=MIN_CONTEXT, le=2**21)
    requests_at_once: int | None = Field(None, ge=1, le=256)
    images: bool | None = None
    purpose: Annotated[str, AfterValidator(lambda word: find_purpose(word).name)] = "chat"
    prompts: str | None = Field(None, min_length=1)
    # The rise in perplexity that the user allows, in percent.
    quality: Annotated[float, BeforeValidator(_percent)] = Field(0, ge=0, le=100)
    hours: float = Field(6, gt=0, le=1000)

    pin: Wishes = Field(default_factory=dict)
    add: Wishes = Field(default_factory=dict)
    boots: int | None = Field(None, ge=2, le=1000)
    rounds: int | None = Field(None, ge=2, le=20)
    soak_minutes: float = Field(2, ge=0, le=10**4)
    # In place of those that the purpose or the prompts give.
    workloads: Workloads = Field(default_factory=list, max_length=8)

    @property
    def confirmation_rounds(self) -> int:
        return self.rounds or (2 if self.boots and self.boots <= FEW_BOOTS else 3)

    @property
    def yours(self) -> ServerSpec:
        return self.servers[YOURS]

    @property
    def has_real_output(self) -> bool:
        return not (self.yours.dummy_weights or self.yours.synthetic_acceptance)

    def _unswept_arms(self) -> dict[str, Arm]:
        return {YOURS: Arm.model_construct(patches=self.patches)}

    def server_with(self, changes: dict[str, Any]) -> ServerSpec:
        """Returns the user's server with the keys of an arm on top."""
        return self._server(self.arm_with(changes))

    def arm_with(self, changes: dict[str, Any]) -> Arm:
        return Arm.model_construct(**{"patches": self.patches, **changes})

    def input_digests(self) -> dict[str, str]:
        if not self.prompts:
            return super().input_digests()
        prompt_file.read(self.prompts)
        return super().input_digests() | {Path(self.prompts).name: file_digest(self.prompts)}

    def _check_can_run(self) -> None:
        if self.arms or self.sweep:
            raise InputError("optimize makes its own arms. Steer it with `pin` and `add`.")
        if self.score_command:
            raise InputError("optimize takes no score_command. Score its winner in an ablation.")
        if self.prompts and self.workloads:
            raise InputError("give `prompts` or `workloads`, not both.")
        if twice := self.pin.keys() & self.add.keys():
            raise InputError(f"{min(twice)} is in both `pin` and `add`.")
        self._check_workload_names()
        for workload in self.workloads:
            request_fields.check(workload.request)
            if workload.kind == "perplexity" or not workload.is_checkable:
                raise InputError(
                    f"the workload {workload.name!r} is not plain greedy decoding, which the "
                    "output check needs."
                )
        super()._check_can_run()


EXPERIMENT = OptimizeExperiment
