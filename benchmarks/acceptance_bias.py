"""How far P82 moves sampling, on vLLM's own verifier and a real model's distributions.

    python benchmarks/acceptance_bias.py data/acceptance-bias.json

The model samples replies at temperature 0.7 and top-k 20. At each position the draft is its most
likely token, as a perfect greedy drafter's would be, and the verifier runs once. Exact sampling
keeps the draft as often as the model's probability for it. Any excess is the total variation
distance between the two distributions.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from record import write_record
from transformers import AutoModelForCausalLM, AutoTokenizer

from genesis_lab.catalogue.plan import resolve
from genesis_lab.overlay import installer
from genesis_lab.patches.speculation.threshold_acceptance import THRESHOLD_VARIABLE
from genesis_lab.patches.speculation.threshold_acceptance_demo import verify_drafts
from genesis_lab.server import models

MODEL = models.DEFAULT
REVISION = models.PINNED[MODEL]
TEMPERATURE = 0.7
TOP_K = 20
MAX_NEW_TOKENS = 200
PROMPTS = (
    "Write a story about a lighthouse keeper.",
    "Explain how tides work.",
    "Write a Python function that merges two sorted lists.",
    "Plan three days in a city of your choice.",
    "Give me a recipe for lentil soup.",
)
# Highest first: a patch cannot be taken out, and a lower threshold covers a higher one.
THRESHOLDS = (0.9, 0.7, 0.5, 0.3)


def sample_logprobs() -> torch.Tensor:
    """Returns the log-probabilities [positions, TOP_K] along sampled replies, the best first."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, revision=REVISION)
    model = AutoModelForCausalLM.from_pretrained(MODEL, revision=REVISION, dtype=torch.float32)
    scores = []
    for prompt in PROMPTS:
        chat = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        scores += model.generate(
            **inputs,
            do_sample=True,
            temperature=TEMPERATURE,
            top_k=TOP_K,
            max_new_tokens=MAX_NEW_TOKENS,
            output_scores=True,
            return_dict_in_generate=True,
        ).scores
    return torch.cat(scores).topk(TOP_K).values.log_softmax(-1)


def measure(logprobs: torch.Tensor, threshold: float | None) -> dict[str, Any]:
    """Returns how often the draft is accepted, and the excess over exact sampling."""
    drafts = torch.zeros(len(logprobs), 1, dtype=torch.long, device=logprobs.device)
    tokens, _ = verify_drafts(logprobs[:, None].repeat(1, 2, 1), drafts, temperature=1.0)
    accepted = (tokens[:, 0] == 0).float()
    excess = accepted - logprobs[:, 0].exp()
    return {
        "threshold": threshold,
        "kept": float(accepted.mean()),
        "distance": float(excess.mean()),
        "standard_error": float(excess.std() / len(excess) ** 0.5),
    }


if __name__ == "__main__":
    logprobs = sample_logprobs().to("cuda" if torch.cuda.is_available() else "cpu")
    results = [measure(logprobs, None)]
    for threshold in THRESHOLDS:
        installer.install(resolve({"GENESIS_PATCHES": "P82", THRESHOLD_VARIABLE: str(threshold)}))
        results.append(measure(logprobs, threshold))
    write_record(Path(sys.argv[1]), results, model=MODEL, positions=len(logprobs))
