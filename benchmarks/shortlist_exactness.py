"""GL5's kernels against the full head, at every position of text that real models wrote.

python benchmarks/shortlist_exactness.py data/shortlist-exactness.json
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from questions import MODELS, QUESTIONS
from record import write_record
from transformers import AutoModelForCausalLM, AutoTokenizer

from genesis_kernels.head import ops, rough
from genesis_lab.catalogue.plan import resolve
from genesis_lab.patches.layers.heads._settings import MAX_ROWS, SIGMAS_VARIABLE

ANSWERS_PER_QUESTION = 6
OUTPUT_TOKENS = 192
TOP_KS = (1, 20, 64)
SIGMAS = resolve({"GENESIS_PATCHES": "GL5"}).settings["GL5"][SIGMAS_VARIABLE]


def head_and_hidden_states(name: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the model's head, and its input at each token of the model's own sampled answers."""
    tokenizer = AutoTokenizer.from_pretrained(name, revision=MODELS[name], padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(name, revision=MODELS[name], dtype=torch.bfloat16)
    chats = [[{"role": "user", "content": text}] for kind in QUESTIONS.values() for text in kind]
    prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    states = []
    model.lm_head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0][:, -1]))
    torch.manual_seed(0)
    model.cuda().generate(
        **tokenizer(prompts, return_tensors="pt", padding=True).to("cuda"),
        do_sample=True,
        temperature=0.8,
        top_k=50,
        num_return_sequences=ANSWERS_PER_QUESTION,
        min_new_tokens=OUTPUT_TOKENS,
        max_new_tokens=OUTPUT_TOKENS,
    )
    return model.lm_head.weight.data, torch.cat(states)


def top_k_probabilities(logits: torch.Tensor, top_k: int) -> torch.Tensor:
    floor = logits.topk(top_k).values[:, -1:]
    return logits.float().masked_fill(logits < floor, -torch.inf).softmax(-1)


def compare(weight: torch.Tensor, states: torch.Tensor, top_k: int) -> dict[str, Any]:
    """Counts the positions at which the shortlist and the full head differ."""
    copy = rough.quantise(weight)
    doubts = rough.Doubts(MAX_ROWS, weight.device)
    totals: Counter[str] = Counter()
    for hidden in states.split(MAX_ROWS):
        full = hidden @ weight.T
        logits = torch.empty_like(full)
        ops.score(logits, copy, hidden)
        totals["rough_token_differs"] += (logits.argmax(1) != full.argmax(1)).sum()

        ops.score(logits, copy, hidden, sigmas=SIGMAS)
        ids, listed = ops.shortlist(logits, logits, weight, hidden)
        ops.widen(logits, logits, weight, hidden, ids, listed.topk(top_k).values[:, -1], doubts)

        # Two sums in another order may round a logit to neighbouring values.
        best = full.topk(top_k).values.float()
        rounding = best.abs() * torch.finfo(full.dtype).eps + 1e-4
        chosen = full.gather(1, logits.topk(top_k).indices).float().sort(descending=True).values
        totals["token_differs"] += (logits.argmax(1) != full.argmax(1)).sum()
        totals["differs_beyond_rounding"] += ((best - chosen) > rounding).any(1).sum()
        is_left_out = logits < full - rough.DEMOTION / 2
        totals["left_out"] += ((full > best[:, -1:]) & is_left_out).any(1).sum()
        gap = top_k_probabilities(logits, top_k) - top_k_probabilities(full, top_k)
        totals["total_variation"] += gap.abs().sum() / 2

    doubtful_rows, tokens_added = doubts.counts.tolist()
    mean_distance = float(totals.pop("total_variation")) / len(states)
    return {
        "top_k": top_k,
        "positions": len(states),
        **{name: int(count) for name, count in totals.items()},
        "mean_total_variation": mean_distance,
        "doubtful_rows": doubtful_rows,
        "tokens_added": tokens_added,
    }


def main(target: Path) -> None:
    results = []
    for name in MODELS:
        weight, states = head_and_hidden_states(name)
        results += [{"model": name} | compare(weight, states, top_k) for top_k in TOP_KS]
    write_record(target, results, models=MODELS, sigmas=SIGMAS)


if __name__ == "__main__":
    with torch.inference_mode():
        main(Path(sys.argv[1]))
