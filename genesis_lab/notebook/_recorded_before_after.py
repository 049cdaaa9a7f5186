"""The before and after of the patches whose effect a short run on a CPU cannot show."""

from dataclasses import dataclass

from genesis_lab.catalogue import evidence
from genesis_lab.catalogue.declaration import Patch
from genesis_lab.report.blocks import Block, paragraph


@dataclass(frozen=True)
class Recording:
    # Why nothing runs here, to follow "since".
    reason: str
    # The records in `data/` that show the patch's purpose, the most telling first. Their findings
    # are in `evidence.json`, which installs with the package where most of `data/` does not.
    runs: tuple[str, ...]


_CUDA_GRAPHS = "stock's fault needs full CUDA graphs"
_KERNEL_TIME = "it changes the speed of a GPU kernel"
_GPU_MEMORY = "it saves GPU memory"
_BYTES_READ = "it cuts the weights that a GPU reads in a step"
_HOST_TIME = "the host time that it saves is lost in the noise of a boot"

# By canonical id.
RECORDINGS = {
    "GL1": Recording(_GPU_MEMORY, ("cliff-27b-mechanisms",)),
    "GL2": Recording("stock's fault is in its code for GPUs below SM 8.9", ("turboquant-ampere",)),
    "GL3": Recording(_KERNEL_TIME, ("attention-speed",)),
    "GL4": Recording(_BYTES_READ, ("head-kernels", "decode-speed", "draft-acceptance")),
    "GL5": Recording(_BYTES_READ, ("head-kernels", "decode-speed", "shortlist-exactness")),
    "GL6": Recording(_BYTES_READ, ("decode-speed", "draft-acceptance")),
    "GL7": Recording(_KERNEL_TIME, ("first-token", "int8-quality")),
    "GL8": Recording("it needs a GPU", ("context-drafts", "context-drafts-output")),
    "GL9": Recording(_KERNEL_TIME, ("small-kernels", "drafts-output-hybrid")),
    "GL10": Recording(_KERNEL_TIME, ("small-kernels", "drafts-output-hybrid")),
    "GL11": Recording(_KERNEL_TIME, ("small-kernels",)),
    "GL12": Recording(_KERNEL_TIME, ("small-kernels",)),
    "GL13": Recording(_GPU_MEMORY, ("context-step", "context-drafts-output-hybrid")),
    "P18b": Recording(_KERNEL_TIME, ()),
    "P23": Recording(_KERNEL_TIME, ("tune-marlin",)),
    "P24": Recording(_KERNEL_TIME, ("tune-moe",)),
    "P38": Recording(_GPU_MEMORY, ("continued-prefill", "cliff-27b-mechanisms")),
    "P40": Recording(_KERNEL_TIME, ("tune-attention",)),
    "P65": Recording(_CUDA_GRAPHS, ("turboquant-real-weights", "turboquant-output")),
    "P67": Recording(_CUDA_GRAPHS, ("turboquant-real-weights", "turboquant-output")),
    "P67c": Recording(_KERNEL_TIME, ("sparse-values",)),
    "P77": Recording("it needs real weights and long answers to adapt to", ("quickstart",)),
    "P81": Recording(_KERNEL_TIME, ("tune-fp8",)),
    "P99": Recording(_HOST_TIME, ("around-attention",)),
    "PN12": Recording(_GPU_MEMORY, ("step-memory", "cliff-27b-mechanisms")),
    # It is on in turboquant-ampere, but the difference there is GL2's.
    "PN14": Recording("stock's fault needs a full page table and a bounds check", ()),
    "PN25": Recording(_GPU_MEMORY, ("step-memory",)),
    "PN26": Recording(_HOST_TIME, ("around-attention",)),
    "PN26b": Recording(_KERNEL_TIME, ("sparse-values",)),
    "PN59": Recording(_GPU_MEMORY, ("step-memory", "cliff-27b-mechanisms")),
}


def how_to_measure(patch: Patch) -> str:
    return f"To measure it on your own model: genesis-lab run FILE --patches {patch.id}"


def recorded_before_and_after(patch: Patch) -> Block | None:
    """Returns the recorded findings that stand in for a live run, or None if it runs live."""
    recording = RECORDINGS.get(patch.canonical_id)
    if recording is None:
        return None
    why = f"A short run on a CPU cannot show {patch.id}'s effect, since {recording.reason}."
    if not recording.runs:
        return paragraph(f"{why} No recorded run isolates it.") + paragraph(how_to_measure(patch))
    block = paragraph("A recording, not measured here.", "strong") + paragraph(why)
    findings = {entry["run"]: entry for entry in evidence.findings_for(patch)}
    for run in recording.runs:
        block += paragraph(f"From data/{run}: {findings[run]['setting']}")
        block += paragraph(findings[run]["finding"], "blockquote")
    return block + paragraph(how_to_measure(patch))
