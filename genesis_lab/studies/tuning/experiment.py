"""The keys of a tuning experiment."""

import os
import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from genesis_lab.errors import InputError
from genesis_lab.privacy import make_scrubber
from genesis_lab.runs.experiment import Experiment
from genesis_lab.schema import as_list, lower_case, sorted_unique
from genesis_lab.server import synthetic

# The shared memory that one block may have, by architecture. From NVIDIA's programming guide.
SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
RTX_3090 = 86


def _parse_architecture(value: object) -> int:
    """Returns 86 for 8.6, 86 or sm_86."""
    digits = re.sub(r"^sm[ _]?|\.", "", str(value).strip().lower())
    for known in SHARED_KIB:
        if digits in (str(known), str(known / 10).removesuffix(".0")):
            return known
    choices = ", ".join(str(known / 10) for known in SHARED_KIB)
    raise InputError(f"{str(value)[:20]!r} is not an architecture. Choose from: {choices}.")


Rows = Annotated[int, Field(ge=1, le=8192)]
Context = Annotated[int, Field(ge=256, le=2**20)]
OneOrMore = BeforeValidator(as_list)


class TuningExperiment(Experiment):
    """A kernel, the model whose shapes it is tuned for, and the settings to try."""

    IDENTIFYING_KEYS: ClassVar[set[str]] = {"kernel", "grid", "formats", "rows", "contexts"}

    study: Annotated[Literal["tuning"], BeforeValidator(lower_case)] = "tuning"
    kernel: str = Field("tq-attention", min_length=1, max_length=200)
    model: str = Field(synthetic.SHAPE_27B, min_length=1)
    tensor_parallel: Annotated[
        list[Annotated[int, Field(ge=1, le=64)]], OneOrMore, AfterValidator(sorted_unique)
    ] = Field([1], min_length=1)
    # Empty means what the kernel declares.
    formats: Annotated[list[str], OneOrMore] = Field(default_factory=list)
    rows: Annotated[list[Rows], OneOrMore, AfterValidator(sorted_unique)] = Field(
        default_factory=list
    )
    contexts: Annotated[list[Context], OneOrMore, AfterValidator(sorted_unique)] = Field(
        default_factory=list, max_length=12
    )
    grid: dict[str, Annotated[list[Any], OneOrMore]] = Field(default_factory=dict)
    max_candidates: int = Field(400, ge=2, le=10_000)
    finalists: int = Field(6, ge=1, le=32)
    allow_spills: bool = True
    # Setting it asks for compile results alone, even where there is a GPU.
    architecture: Annotated[int, BeforeValidator(_parse_architecture)] | None = None
    timeout_seconds: float = Field(120, gt=0, le=10**5)

    @property
    def default_folder_name(self) -> str:
        return f"tune-{self.kernel.rpartition(':')[2]}"

    def saved_keys(self) -> dict[str, Any]:
        return super().saved_keys() | {"model": make_scrubber(os.environ)(self.model)}


EXPERIMENT = TuningExperiment
