"""Checks a server that someone else started, and leaves it running."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial

import httpx

from genesis_lab.catalogue.declaration import read_variable
from genesis_lab.diagnose.verify_checks import Check, of_one_answer
from genesis_lab.errors import InputError
from genesis_lab.report.real_use_results import PASSED, WRONG_ANSWER, judged
from genesis_lab.runs import loader
from genesis_lab.runs.arms import Arm, ServerExperiment
from genesis_lab.runs.real_use import ANSWERED, FAILED, SKIPPED
from genesis_lab.server.client import Client, RequestRejected, ServerError
from genesis_lab.workloads.real_use import PROBES, Inapplicable

KEY_VARIABLE = "VLLM_API_KEY"
# The others send long prompts or an image, or ask for a long answer: that can kill a server.
SHORT_PROBES = ("chat", "coding", "json", "agent")
FAULTS = (FAILED, WRONG_ANSWER)
# What reading an answer of another shape than vLLM's raises.
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)


def chosen_probes(given: str | None) -> list[str]:
    if given is None:
        return list(SHORT_PROBES)
    is_none = given.strip().lower() == "none"
    return (
        []
        if is_none
        else loader.checked(ServerExperiment, {"study": "", "probes": given}, {}).probes
    )


def _client(url: str, key: str, timeout: float) -> Client:
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{KEY_VARIABLE} holds a character that cannot be sent in a header.")
    address = loader.checked(Arm, {"url": url if "://" in url else f"http://{url}"}, {}).url
    try:
        return Client(str(address), key, timeout)
    except httpx.InvalidURL as error:
        raise InputError(f"url: {error}.") from None


def _identified(client: Client, has_key: bool) -> tuple[list[str], int]:
    try:
        return list(map(str, client.model_names(with_roots=True))), client.max_model_len()
    except ServerError as error:
        if isinstance(error, RequestRejected) and re.search(r"answered 40[13]", str(error)):
            mend = "refuses the key in" if has_key else "wants a key: export"
            raise InputError(f"the server {mend} {KEY_VARIABLE}.") from None
        raise InputError(f"no vLLM server answers there: {error}") from None
    except _MISSHAPEN:
        raise InputError("that is no vLLM server: /v1/models gives no max_model_len.") from None


def _probe(name: str, client: Client, context: int) -> list[Check]:
    try:
        answered = {"outcome": ANSWERED, **asdict(PROBES[name](client, context))}
    except Inapplicable as why:
        return [Check(name, SKIPPED, str(why))]
    return [Check(name, *judged(answered))]


def _checks(
    client: Client, has_key: bool, model: str | None, probes: Sequence[str]
) -> Iterator[Check]:
    served, context = _identified(client, has_key)
    detail = f"{', '.join(served)}, up to {context:,} tokens"
    if model and model not in served:
        yield Check("model", FAILED, f"it serves {', '.join(served)}, not {model}")
        return
    yield Check("model", PASSED, detail)

    # A proxy may hide /health.
    has_health = client.is_healthy()
    steps: dict[str, Callable[[], Iterable[Check]]] = {
        "stream": partial(of_one_answer, client, context),
        **{name: partial(_probe, name, client, context) for name in probes},
    }
    fatal = None
    for name, step in steps.items():
        if fatal:
            yield Check(name, SKIPPED, "the server had died")
            continue
        try:
            yield from step()
        except ServerError as error:
            yield Check(name, FAILED, str(error))
        except _MISSHAPEN as error:
            yield Check(name, FAILED, f"its answer is not of vLLM's shape ({error!r})")
        # Twice, since a busy server can be slow to say so.
        if has_health and not (client.is_healthy() or client.is_healthy()):
            fatal = name
    if fatal:
        yield Check("health", FAILED, f"it stopped answering /health after {fatal}")
    elif has_health:
        yield Check("health", PASSED, "it is still up")
    else:
        yield Check("health", SKIPPED, "/health did not answer at the start")


def checks(
    url: str, environ: Mapping[str, str], model: str | None, probes: Sequence[str], timeout: float
) -> Iterator[Check]:
    """Each as soon as it is done. A server may echo the key, so it is cut from every message."""
    key = read_variable(environ, KEY_VARIABLE)

    def keyless(text: str) -> str:
        return text.replace(key, "<secret>") if key else text

    try:
        with contextlib.closing(_client(url, key, timeout)) as client:
            for check in _checks(client, bool(key), model, probes):
                yield check._replace(detail=keyless(check.detail))
    except InputError as error:
        raise InputError(keyless(str(error))) from None
