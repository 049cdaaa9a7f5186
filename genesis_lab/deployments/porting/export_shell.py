"""Writes settings as a `vllm serve` line, or as an env file."""

import os
import re
import shlex

from genesis_lab.deployments.porting import yaml_text
from genesis_lab.deployments.porting.origin import Origin
from genesis_lab.deployments.porting.settings import (
    API_KEY_VARIABLE,
    ExportSettings,
    flag_words,
    secret_options,
)
from genesis_lab.errors import InputError
from genesis_lab.findings import Finding, join_truncated


def _listen_options(origin: Origin) -> dict[str, str | int]:
    """Returns the host and port at which the container was published, or else loopback."""
    server_port = re.escape(str(origin.launch.engine.get("port", 8000)))
    pattern = rf"(?:\[?(?P<host>.*?)\]?:)?(?P<port>\d+):{server_port}(?:/tcp)?"
    for mapping in origin.launch.ports:
        if match := re.fullmatch(pattern, mapping):
            return {"host": match["host"] or "0.0.0.0", "port": int(match["port"])}
    return {"host": "127.0.0.1"} if origin.launch.in_container else {}


def _variables(settings: ExportSettings, origin: Origin | None) -> dict[str, str]:
    """Returns the user's variables and the arm's, and warns of the secrets that are left out."""
    if origin is None:
        return settings.variables
    if secrets := [*origin.secrets, *secret_options(origin.launch.engine)]:
        message = f"Secrets are left out: {join_truncated(secrets)}."
        advice = f"Export them. An API key goes in {API_KEY_VARIABLE}."
        settings.findings.append(Finding("warning", message, advice))
    return origin.variables | settings.variables


def _command_parts(settings: ExportSettings, origin: Origin | None) -> list[str]:
    """Returns `vllm serve MODEL`, and then each flag with its value, quoted for a shell."""
    engine = settings.engine | (_listen_options(origin) if origin else {})
    secrets = secret_options(engine)
    model = os.path.expanduser(settings.model)  # noqa: PTH111
    serve = ["vllm", "serve", *flag_words("model", model)]
    flags = (flag_words(name, value) for name, value in engine.items() if name not in secrets)
    return [shlex.join(words) for words in (serve, *flags) if words]


def format_command(settings: ExportSettings, origin: Origin | None) -> str:
    """Returns a shell command with one variable or flag per line."""
    lines = [f"{name}={shlex.quote(text)}" for name, text in _variables(settings, origin).items()]
    if origin and ("api_key" in settings.engine or API_KEY_VARIABLE in origin.launch.environment):
        # A server that had a key must not come up without one.
        lines.append(f'{API_KEY_VARIABLE}="${{{API_KEY_VARIABLE}:?}}"')
    serve, *flags = _command_parts(settings, origin)
    lines.append(serve)
    lines += [f"  {flag}" for flag in flags]
    return " \\\n".join(lines) + "\n"


def format_env_file(settings: ExportSettings, origin: Origin | None) -> str:
    """Returns an env file that a shell's `source` and Compose's `env_file` read alike."""
    lines = []
    for name, text in _variables(settings, origin).items():
        if re.search(r"['\\]", text) or not text.isprintable():
            raise InputError(
                f"{name} holds a quote, a backslash or a line break, which readers of env files "
                "disagree on. Export another format."
            )
        lines.append(f"{name}={shlex.quote(text)}\n")
    command = " ".join(_command_parts(settings, origin))
    header = yaml_text.format_comment(
        ["An env file cannot hold vLLM's options. They are:", command]
    )
    return header + "".join(lines)
