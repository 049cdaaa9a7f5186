"""Settings as a `vllm serve` line, or as an env file."""

import os
import re
import shlex

from genesis_lab.deployments.porting import settings as shared
from genesis_lab.deployments.porting import yaml_text
from genesis_lab.deployments.porting.origin import Origin
from genesis_lab.deployments.porting.settings import KEY_VARIABLE, Settings
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, listing


def _address(origin: Origin) -> dict[str, str | int]:
    """Outside a container, it listens where the container was published, or on loopback."""
    inner = str(origin.launch.engine.get("port", 8000))
    for port in origin.launch.ports:
        if match := re.fullmatch(rf"(?:\[?(.*?)\]?:)?(\d+):{re.escape(inner)}(?:/tcp)?", port):
            return {"host": match[1] or "0.0.0.0", "port": int(match[2])}
    return {"host": "127.0.0.1"} if origin.launch.in_container else {}


def _variables(settings: Settings, origin: Origin | None) -> dict[str, str]:
    if origin and (secrets := [*origin.secrets, *shared.secret_options(origin.launch.engine)]):
        message = f"Secrets are left out: {listing(secrets)}."
        advice = f"Export them. An API key goes in {KEY_VARIABLE}."
        settings.findings.append(Finding("warning", message, advice))
    return (origin.variables if origin else {}) | settings.variables


def _serve_groups(settings: Settings, origin: Origin | None) -> list[str]:
    engine = settings.engine | (_address(origin) if origin else {})
    hidden = shared.secret_options(engine)
    model = os.path.expanduser(settings.model)  # noqa: PTH111
    first = ["vllm", "serve", *shared.flag_words("model", model)]
    flags = (shared.flag_words(name, value) for name, value in engine.items() if name not in hidden)
    return [shlex.join(words) for words in (first, *flags) if words]


def command(settings: Settings, origin: Origin | None) -> str:
    lines = [f"{name}={shlex.quote(text)}" for name, text in _variables(settings, origin).items()]
    if origin and ("api_key" in settings.engine or KEY_VARIABLE in origin.launch.environment):
        # A server that had a key must not come up without one.
        lines.append(f'{KEY_VARIABLE}="${{{KEY_VARIABLE}:?}}"')
    first, *flags = _serve_groups(settings, origin)
    return " \\\n".join([*lines, first, *(f"  {words}" for words in flags)]) + "\n"


def env_file(settings: Settings, origin: Origin | None) -> str:
    """One that a shell's `source` and Compose's `env_file` read alike."""
    lines = []
    for name, text in _variables(settings, origin).items():
        if re.search(r"['\\]", text) or not text.isprintable():
            raise InputError(
                f"{name} holds a quote, a backslash or a line break, which readers of env files "
                "disagree on. Export another format."
            )
        lines.append(f"{name}={shlex.quote(text)}\n")
    line = " ".join(_serve_groups(settings, origin))
    header = yaml_text.comment(["An env file cannot hold vLLM's options. They are:", line])
    return header + "".join(lines)
