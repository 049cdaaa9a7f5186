"""Guesses at edits of the flags and the image of `docker run`, in any dialect."""

import re
from collections.abc import Iterator, Sequence

from genesis_lab.deployments.launches.launch import Mount
from genesis_lab.deployments.porting import word_edits
from genesis_lab.deployments.porting.in_place.dialect import Dialect, each_then_all
from genesis_lab.deployments.porting.word_edits import Place, bare

_ENV_FLAGS = "-e|--env"
_MOUNT_FLAGS = "-v|--volume|--mount"
_COMMON_FLAGS = f"{_MOUNT_FLAGS}|-p|--publish|--gpus|--ipc|--shm-size|--name"


def _flags(words: Place, names: str) -> Iterator[tuple[Place, str]]:
    """Yields each flag whose name matches the pattern, with its value."""
    for index, word in enumerate(words):
        if re.fullmatch(names, bare(word)) and index + 1 < len(words):
            yield words[index : index + 2], bare(words[index + 1])
        elif joined := re.match(rf"(?:{names})(?:=|(?<!--env)(?=[A-Z_/.]))[\"']?", bare(word)):
            yield [word], bare(word)[joined.end() :]


def _places(dialect: Dialect, text: str, names: str, value_pattern: str) -> list[Place]:
    found = (flag for words in dialect.word_lists(text) for flag in _flags(words, names))
    return [place for place, value in found if re.match(value_pattern, value)]


def _removals(text: str, places: Sequence[Place]) -> Iterator[str]:
    yield from (word_edits.remove(text, [place]) for place in places)
    yield word_edits.remove(text, places)


def _replacements(
    dialect: Dialect, text: str, places: Sequence[Place], new: Sequence[str]
) -> Iterator[str]:
    edits = [(p[0].start, p[-1].end, dialect.join(new, like=p[0])) for p in places]
    return each_then_all(text, edits)


def _additions(dialect: Dialect, text: str, new: Sequence[str], akin: str) -> Iterator[str]:
    """Adds a flag after the last one of its kind, or after another of Docker's, or after `run`."""
    lists = dialect.word_lists(text)
    tiers = [
        [(words, place) for words in lists for place, _ in list(_flags(words, names))[-1:]]
        for names in (akin, _COMMON_FLAGS)
    ]
    tiers.append([(words, [word]) for words in lists for word in words if bare(word) == "run"])
    for anchors in tiers:
        edits = [
            word_edits.insertion_after(text, words, anchor, dialect.join(new, like=anchor[0]))
            for words, anchor in anchors
        ]
        yield from each_then_all(text, edits)


def variable_edits(dialect: Dialect, text: str, name: str, value: str | None) -> Iterator[str]:
    """Sets a variable of the container. None removes it."""
    places = _places(dialect, text, _ENV_FLAGS, rf"{re.escape(name)}(=|$)")
    new = ["-e", f"{name}={value or ''}"]
    if value is None:
        yield from _removals(text, places)
    else:
        yield from _replacements(dialect, text, places, new)
    # An empty value switches off a patch flag that an env file sets.
    yield from _additions(dialect, text, new, akin=_ENV_FLAGS)


def add_mount(dialect: Dialect, text: str, mount: Mount) -> Iterator[str]:
    return _additions(dialect, text, ["-v", f"{mount.source}:{mount.target}:ro"], _MOUNT_FLAGS)


def remove_mount(dialect: Dialect, text: str, mount: Mount) -> Iterator[str]:
    """Tries the flags that name its target, and then the others, since a variable may hold it."""
    for pattern in (f".*{re.escape(mount.target)}", ""):
        yield from _removals(text, _places(dialect, text, _MOUNT_FLAGS, pattern))


def image_edits(dialect: Dialect, text: str, old: str, new: str) -> Iterator[str]:
    """Replaces the word of the image, or a word that expands, which may be the image."""
    yield from dialect.replace_words(text, lambda word: word == old, new)
    for pattern in (r"(?i)(?=.*(image|img|vllm))[^=]*[$%!]", r"[$%!]"):
        yield from dialect.replace_words(text, re.compile(pattern).match, new)


def entrypoint_edits(dialect: Dialect, text: str, names_vllm: bool) -> Iterator[str]:
    """Clears the image's entrypoint if the command starts vLLM, and otherwise restores it."""
    if names_vllm:
        return _additions(dialect, text, ["--entrypoint="], _COMMON_FLAGS)
    return _removals(text, _places(dialect, text, "--entrypoint", ""))


def never_pull(dialect: Dialect, text: str) -> Iterator[str]:
    """Keeps Docker from asking a registry for an image that was built here."""
    places = _places(dialect, text, "--pull", "always|newer")
    return _replacements(dialect, text, places, ["--pull=never"])
