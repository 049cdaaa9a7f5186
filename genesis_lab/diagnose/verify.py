"""Checks a server that someone else started, and leaves it running."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import httpx

from genesis_lab.catalogue.declaration import read_variable
from genesis_lab.diagnose.verify_checks import Check, check_one_completion
from genesis_lab.errors import InputError
from genesis_lab.report.real_use_results import PASSED, WRONG_ANSWER, judge_probe
from genesis_lab.runs import loader
from genesis_lab.runs.servers.arms import Arm
from genesis_lab.runs.servers.experiment import ServerExperiment
from genesis_lab.runs.servers.real_use import FAILED, SKIPPED, answered_probe
from genesis_lab.server.client import Client, RequestRejected, ServerError
from genesis_lab.workloads.real_use import PROBES, ProbeNotApplicable

API_KEY_VARIABLE = "VLLM_API_KEY"
# The others send long prompts or an image, or ask for a long answer: that can kill a server.
SHORT_PROBES = ("chat", "coding", "json", "agent")
FAILING_RESULTS = (FAILED, WRONG_ANSWER)
# Raised by reading a response whose JSON is not shaped like vLLM's.
_MALFORMED_RESPONSE_ERRORS = (AttributeError, LookupError, TypeError, ValueError)


def parse_probes(names: str | None) -> list[str]:
    """Returns the probes that `--probes` selects; without it, the short ones."""
    if names is None:
        return list(SHORT_PROBES)
    if names.strip().lower() == "none":
        return []
    return loader.checked(ServerExperiment, {"study": "", "probes": names}, {}).probes


def _make_client(url: str, key: str, timeout: float) -> Client:
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{API_KEY_VARIABLE} holds a character that cannot be sent in a header.")
    address = loader.checked(Arm, {"url": url if "://" in url else f"http://{url}"}, {}).url
    try:
        return Client(str(address), key, timeout)
    except httpx.InvalidURL as error:
        raise InputError(f"url: {error}.") from None


def _identify_server(client: Client, has_key: bool) -> tuple[list[str], int]:
    """Returns the served model's names, and its max_model_len."""
    try:
        return list(map(str, client.model_names(with_roots=True))), client.max_model_len()
    except ServerError as error:
        if isinstance(error, RequestRejected) and re.search(r"answered 40[13]", str(error)):
            problem = "refuses the key in" if has_key else "wants a key: export"
            raise InputError(f"the server {problem} {API_KEY_VARIABLE}.") from None
        raise InputError(f"no vLLM server answers there: {error}") from None
    except _MALFORMED_RESPONSE_ERRORS:
        raise InputError("that is no vLLM server: /v1/models gives no max_model_len.") from None


def _run_probe(name: str, client: Client, max_model_len: int) -> list[Check]:
    try:
        answer = PROBES[name](client, max_model_len)
    except ProbeNotApplicable as reason:
        return [Check(name, SKIPPED, str(reason))]
    return [Check(name, *judge_probe(answered_probe(name, answer)))]


def _check_server(
    client: Client, has_key: bool, model: str | None, probes: Sequence[str]
) -> Iterator[Check]:
    served_names, max_model_len = _identify_server(client, has_key)
    if model and model not in served_names:
        yield Check("model", FAILED, f"it serves {', '.join(served_names)}, not {model}")
        return
    yield Check("model", PASSED, f"{', '.join(served_names)}, up to {max_model_len:,} tokens")

    # A proxy may hide /health.
    has_health = client.is_healthy()
    steps: dict[str, Callable[[], Iterable[Check]]] = {
        "stream": partial(check_one_completion, client, max_model_len),
        **{name: partial(_run_probe, name, client, max_model_len) for name in probes},
    }
    fatal_step = None
    for name, step in steps.items():
        if fatal_step:
            yield Check(name, SKIPPED, "the server had died")
            continue
        try:
            yield from step()
        except ServerError as error:
            yield Check(name, FAILED, str(error))
        except _MALFORMED_RESPONSE_ERRORS as error:
            yield Check(name, FAILED, f"its response is not in vLLM's format ({error!r})")
        # Twice, since a busy server can be slow to say so.
        if has_health and not (client.is_healthy() or client.is_healthy()):
            fatal_step = name
    if fatal_step:
        yield Check("health", FAILED, f"it stopped answering /health after {fatal_step}")
    elif has_health:
        yield Check("health", PASSED, "it is still up")
    else:
        yield Check("health", SKIPPED, "/health did not answer at the start")


def run_checks(
    url: str, environ: Mapping[str, str], model: str | None, probes: Sequence[str], timeout: float
) -> Iterator[Check]:
    """Yields each check as soon as it is done.

    A server may echo the API key, so the key is removed from every message.
    """
    key = read_variable(environ, API_KEY_VARIABLE)

    def redact_key(text: str) -> str:
        return text.replace(key, "<secret>") if key else text

    try:
        with contextlib.closing(_make_client(url, key, timeout)) as client:
            for check in _check_server(client, bool(key), model, probes):
                yield check._replace(detail=redact_key(check.detail))
    except InputError as error:
        raise InputError(redact_key(str(error))) from None
