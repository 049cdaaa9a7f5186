"""Models that need no download. Their speed and memory are real; their text means nothing."""

import hashlib
import json
import os
import shutil
import string
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from genesis_lab.server import synthetic_configs, synthetic_weights

PREFIX = "synthetic:"
TINY = f"{PREFIX}tiny-dense"
TINY_HYBRID = f"{PREFIX}tiny-hybrid"
TINY_HYBRID_MTP = f"{PREFIX}tiny-hybrid-mtp"
TINY_GEMMA = f"{PREFIX}tiny-gemma"
TINY_DFLASH = f"{PREFIX}tiny-dflash"
SHAPE_27B = f"{PREFIX}qwen3.6-27b"
SHAPE_27B_BF16_MTP = f"{PREFIX}qwen3.6-27b-bf16-mtp"
SHAPE_27B_VISION = f"{PREFIX}qwen3.6-27b-vision"
SHAPE_35B = f"{PREFIX}qwen3.6-35b"
SHAPE_35B_INT4 = f"{PREFIX}qwen3.6-35b-int4"
SHAPE_GEMMA_31B = f"{PREFIX}gemma-4-31b-int4"
DFLASH2_27B = f"{PREFIX}qwen3.6-27b-dflash2"

MODELS: dict[str, dict[str, Any]] = {
    TINY: synthetic_configs.TINY_DENSE,
    TINY_HYBRID: synthetic_configs.TINY_HYBRID,
    TINY_HYBRID_MTP: synthetic_configs.TINY_HYBRID_MTP,
    TINY_GEMMA: synthetic_configs.TINY_GEMMA,
    TINY_DFLASH: synthetic_configs.TINY_DFLASH,
    SHAPE_27B: synthetic_configs.QWEN_27B_INT4,
    SHAPE_27B_BF16_MTP: synthetic_configs.QWEN_27B_BF16_MTP,
    SHAPE_27B_VISION: synthetic_configs.QWEN_27B_VISION,
    SHAPE_35B: synthetic_configs.QWEN_35B_BF16,
    SHAPE_35B_INT4: synthetic_configs.QWEN_35B_INT4,
    SHAPE_GEMMA_31B: synthetic_configs.GEMMA_31B_INT4,
    DFLASH2_27B: synthetic_configs.DFLASH2_FOR_27B,
}
WITH_WEIGHTS = (TINY, TINY_HYBRID, TINY_HYBRID_MTP, TINY_GEMMA, TINY_DFLASH)
WITHOUT_WEIGHTS = tuple(name for name in MODELS if name not in WITH_WEIGHTS)


def _write_tokenizer(target: Path, vocab_size: int, special_tokens: Mapping[str, int]) -> None:
    """Writes a tokenizer with one token per character, so that any prompt works.

    The rest of the vocabulary is filler.
    """
    from tokenizers import Tokenizer, decoders, models

    symbols = ["<unk>", "<eos>", *string.ascii_letters, *" \n.,:()'_-"]
    symbols += [f"<{i}>" for i in range(len(symbols), vocab_size)]
    for symbol, token_id in special_tokens.items():
        symbols[token_id] = symbol
    vocabulary = {symbol: i for i, symbol in enumerate(symbols)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[], unk_token="<unk>"))
    tokenizer.add_special_tokens(list(special_tokens))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(target / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<eos>"}
    (target / "tokenizer_config.json").write_text(json.dumps(settings))


def _write_processors(target: Path, config: Mapping[str, Any]) -> None:
    """Writes what turns a request into the model's input."""
    if "vision_config" not in config:
        _write_tokenizer(target, config["vocab_size"], special_tokens={})
        return
    _write_tokenizer(target, config["text_config"]["vocab_size"], synthetic_configs.VISION_TOKENS)
    for file, settings in synthetic_configs.VISION_PROCESSORS.items():
        (target / file).write_text(json.dumps(settings))


def folder(name: str) -> Path:
    """Returns the model's folder in the user's cache, and writes it on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "genesis-lab")
    sources = (Path(file).read_bytes() for file in (__file__, synthetic_weights.__file__))
    config = json.dumps(MODELS[name], indent=1)
    digest = hashlib.sha256(b"".join([*sources, config.encode()])).hexdigest()[:8]
    target = cache / f"{name.removeprefix(PREFIX)}-{digest}"
    if target.exists():
        return target
    cache.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(dir=cache))
    try:
        (staging / "config.json").write_text(config)
        _write_processors(staging, MODELS[name])
        if name in WITH_WEIGHTS:
            synthetic_weights.write(staging, MODELS[name])
        staging.rename(target)
    except OSError:
        # Another process may have written it meanwhile.
        if not target.exists():
            raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return target
