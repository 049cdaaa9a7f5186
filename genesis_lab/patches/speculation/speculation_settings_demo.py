"""vLLM's speculative config and its verification of drafts."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SMALL_MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_hidden_layers": 1,
    "vocab_size": 64,
}
SHOWN = ("method", "prompt_lookup_min", "prompt_lookup_max", "rejection_sample_method")


def speculation(config: dict[str, Any] | None, **arguments: Any) -> Any:
    """vLLM's speculative config. The model "small" is a drafter of the target's own shape."""
    from vllm.config import ParallelConfig
    from vllm.engine.arg_utils import EngineArgs

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(SMALL_MODEL))
        if config and config.get("model") == "small":
            config = config | {"model": folder}
        engine = EngineArgs(
            folder, skip_tokenizer_init=True, speculative_config=config, **arguments
        )
        return engine.create_speculative_config(engine.create_model_config(), ParallelConfig())


def ngram_config() -> str:
    config = speculation({"method": "ngram", "num_speculative_tokens": 3})
    return "Asked for n-gram speculation, vLLM uses\n" + "\n".join(
        f"  {key} = {getattr(config, key)}" for key in SHOWN
    )


def drafter_config() -> str:
    asked = {"method": "draft_model", "model": "small", "num_speculative_tokens": 3}
    config = speculation(asked, quantization="fp8")
    return (
        f"With --quantization fp8, the model's method is {config.target_model_config.quantization} "
        f"and its drafter's is {config.draft_model_config.quantization}"
    )


def verify(logits: Any, drafts: Any, temperature: float, seed: int = 0) -> tuple[Any, Any]:
    """vLLM's verifier on `logits` [requests, drafts + 1, vocabulary]: tokens, and how many."""
    import torch
    from vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils import rejection_sample

    requests, rows, _ = logits.shape
    with torch.device(logits.device):
        each, local = torch.arange(requests).int(), torch.arange(rows).int().repeat(requests)
        result: tuple[Any, Any] = rejection_sample(
            logits.flatten(0, 1),
            None,
            torch.nn.functional.pad(drafts, (1, 0)).flatten(),
            torch.arange(requests + 1).int() * rows,
            local.long(),
            each,
            each.repeat_interleave(rows),
            local,
            torch.full((requests,), temperature),
            each.long() + seed,
            rows - 1,
        )
    return result


def first_tokens(chances: Sequence[float], draft: int, trials: int) -> list[float]:
    """How often each token is sampled, when the model gives them `chances`."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    logits = torch.tensor(chances, device=device).log().repeat(trials, 2, 1)
    tokens, _ = verify(logits, torch.full((trials, 1), draft, device=device), 1.0)
    return [float(n) / trials for n in tokens[:, 0].bincount(minlength=len(chances))]


def acceptance() -> str:
    chances, trials = [0.5, 0.4, 0.1], 60
    return "\n".join(
        f"The model gives {chances}. With token {draft} drafted, {trials} samples give "
        f"{[round(share, 2) for share in first_tokens(chances, draft, trials)]}"
        for draft in (1, 2)
    )
