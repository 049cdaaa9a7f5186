"""Finds a model before anything boots: a synthetic one, a folder, or a Hugging Face repository."""

import contextlib
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors

from genesis_lab.catalogue.model_shape import ModelShape
from genesis_lab.errors import InputError, nearest, unknown
from genesis_lab.files import read_json
from genesis_lab.server import synthetic

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Served unless an experiment asks for another revision, so that a moved `main` breaks nothing.
PINNED = {DEFAULT: "12fd25f77366fa6b3b4b768ec3050bf629380bac"}
WELL_KNOWN = (DEFAULT, "Qwen/Qwen3.6-27B", "Qwen/Qwen3.6-35B-A3B", "Qwen/Qwen3-8B")
MAX_CONFIG_BYTES = 16 * 2**20


def location(model: str) -> str:
    """Returns the name or path to hand to vLLM. A synthetic model is written on first use."""
    if model in synthetic.MODELS:
        return str(synthetic.folder(model))
    return str(Path(model).expanduser()) if model.startswith("~") else model


def is_repository(model: str) -> bool:
    """Returns whether `model` names a Hugging Face repository, not a path or a synthetic model."""
    is_path = model.startswith(("/", ".", "~")) or model.count("/") > 1 or Path(model).exists()
    return not is_path and not model.lower().startswith(synthetic.PREFIX)


def _cached_repositories() -> list[str]:
    folders = Path(huggingface_hub.constants.HF_HUB_CACHE).glob("models--*/snapshots/*")
    return [folder.parts[-3].removeprefix("models--").replace("--", "/") for folder in folders]


def _check_path(model: str, path: Path) -> None:
    if path.is_file() or any((path / name).is_file() for name in ("config.json", "params.json")):
        return
    if path.is_dir():
        raise InputError(f"the model folder {model!r} has no config.json.")
    with contextlib.suppress(OSError):
        if match := nearest(path.name, (sibling.name for sibling in path.parent.iterdir())):
            raise unknown("model folder", model, [str(Path(model).with_name(match))])
    raise InputError(f"the model folder {model!r} does not exist.")


def check(model: str, revision: str | None = None) -> None:
    """Raises an InputError, naming the nearest match, if the model cannot be found.

    It may download the model's config.
    """
    if model in synthetic.MODELS:
        return
    if model.lower().startswith(synthetic.PREFIX):
        raise unknown("model", model, synthetic.MODELS)
    path = Path(model).expanduser()
    if not is_repository(model):
        return _check_path(model, path)
    revision = revision or PINNED.get(model)
    try:
        cached = huggingface_hub.try_to_load_from_cache(model, "config.json", revision=revision)
        if not isinstance(cached, str):
            huggingface_hub.hf_hub_download(model, "config.json", revision=revision)
    except hub_errors.GatedRepoError:
        raise InputError(
            f"the model {model!r} is gated: accept its terms and export HF_TOKEN."
        ) from None
    except (OSError, ValueError, hub_errors.HfHubHTTPError, hub_errors.EntryNotFoundError) as error:
        known = {*WELL_KNOWN, *synthetic.MODELS, *_cached_repositories()} - {model}
        if path.parent.is_dir():
            known |= {str(config.parent) for config in path.parent.glob("*/config.json")}
        match = nearest(model, known)
        hint = f" The nearest match is {match!r}." if match else ""
        raise InputError(
            f"the model {model!r} is not a folder here, and Hugging Face did not supply it "
            f"({type(error).__name__}).{hint}"
        ) from None


def config(model: str) -> dict[str, Any]:
    """Returns the model's `config.json`, which `model` may also name. No weights are fetched."""
    check(model)
    if model in synthetic.MODELS:
        return synthetic.MODELS[model]
    path = Path(model).expanduser()
    if not path.exists():
        cached = huggingface_hub.try_to_load_from_cache(
            model, "config.json", revision=PINNED.get(model)
        )
        path = Path(str(cached))
    try:
        content = read_json(path / "config.json" if path.is_dir() else path, MAX_CONFIG_BYTES)
        if not isinstance(content, dict):
            raise InputError("it is not a mapping.")
    except InputError as error:
        raise InputError(f"the config of {model!r} cannot be used: {error}") from None
    return content


def max_context_length(model: str) -> int:
    """Returns the longest context that the model's config allows."""
    try:
        return ModelShape(config(model)).size("max_position_embeddings")
    except InputError as error:
        raise InputError(f"set max_model_len for {model!r}: {error}") from None
