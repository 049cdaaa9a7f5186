"""Says how sure a recommendation is, and what it assumes."""

from collections.abc import Iterator, Sequence

from genesis_lab.recommend import evidence
from genesis_lab.recommend.candidates import Candidate
from genesis_lab.recommend.card_notes import card_notes
from genesis_lab.recommend.choice import Choice
from genesis_lab.recommend.drafter import DFLASH, DRAFTER_NAMES, MTP
from genesis_lab.server import synthetic
from genesis_lab.studies.cliff import memory_settings


def _memory_notes(choice: Choice, candidates: Sequence[Candidate]) -> Iterator[str]:
    if not evidence.has_recorded_settings(choice.candidate):
        yield "No run here has these settings: the lengths come from the memory model."
    for candidate in filter(evidence.has_recorded_settings, candidates):
        run = evidence.recorded()
        (served,) = memory_settings.setting_results(run.experiment, run.trials)
        caveat = "" if evidence.is_measured(candidate) else " Your weights are heavier than those."
        yield (
            f"With {candidate.kv_cache_dtype} and {DRAFTER_NAMES[candidate.drafter]}, a server "
            f"answered a {served.longest_prompt:,}-token prompt in the recorded run "
            f"{run.folder.name}: this model's shape with dummy 4-bit weights and no parsers, on "
            f"{run.rig['gpus'][0]} with {run.experiment.card_gib:g} GiB left free.{caveat}"
        )
    worst_case = choice.tokens_at_worst
    if worst_case < choice.capacity.max_model_len:
        outcome = f"only {worst_case:,} tokens fit" if worst_case else "it does not fit"
        yield (
            f"With heavier weights or a busier GPU, {outcome}. If vLLM refuses the length, "
            "--max-model-len=auto takes the longest that boots."
        )


def _drafter_notes(chosen: Candidate, candidates: Sequence[Candidate]) -> Iterator[str]:
    request = chosen.request
    if request.drafter and chosen.drafter != DFLASH:
        yield "Your drafter is left out: it would cost too much context, or too lossy a cache."
    if chosen.drafter:
        return
    if any(candidate.drafter == MTP for candidate in candidates):
        yield "MTP is left out: it would cost too much context, or too lossy a cache."
    elif not request.purpose.speculates:
        yield f"No record times a drafter at {request.purpose.max_num_seqs} requests at once."
    elif not request.drafter:
        yield "The config has no MTP layer. If the model has a DFlash drafter, give --drafter."


def notes(choice: Choice, candidates: Sequence[Candidate]) -> Iterator[str]:
    """Yields the notes on a choice, those on memory first."""
    request = choice.candidate.request
    yield from _memory_notes(choice, candidates)
    yield from _drafter_notes(choice.candidate, candidates)
    yield from card_notes(request)
    if request.images:
        yield "The vision tower is kept and its weights are counted. No record has served images."
    if {request.model, choice.candidate.fit.deployment.spec.drafter} & synthetic.MODELS.keys():
        yield "Only `genesis-lab serve` and `run` can start a synthetic model."
    if bits := request.assumed_bits:
        yield f"It assumes {bits:g}-bit weights in every layer."
