"""How each boot in a cleaned log ended."""

import re
from dataclasses import dataclass

from genesis_lab.privacy import masked
from genesis_lab.server import deaths
from genesis_lab.server.log import fatal_error

OK = "ok"
_START = re.compile(r"(?=non-default args:)")
_READY = re.compile(r"Application startup complete|Starting vLLM (?:API )?server")
_SIZED = re.compile(r"KV cache size:|init engine .{0,60}took")
_ALIVE = re.compile(r'HTTP/[\d.]+" [2-5]\d\d|Avg prompt throughput')
_STEPPING = re.compile(r"run_busy_loop|Dumping scheduler|Avg prompt throughput|EngineDeadError")
_STARTING = re.compile(
    r"failed to start|initialization failed|profile_run|_dummy_run|load_model|capture_model"
    r"|determine_available_memory|compile_or_warm_up|Free memory on device|KV cache is needed"
    r"|No available memory for the cache|Mamba cache blocks|: error: "
)
_DEAD = re.compile(
    r"EngineDeadError|encountered a fatal error|died unexpectedly|initialization failed"
    r"|exited with code (?!0|143)\d+|^Killed\b|Segmentation fault",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Boot:
    text: str
    # None if the log stops before there is one.
    outcome: str | None
    death: deaths.Death | None = None
    # Of its death, or else of a request that it outlived.
    error: str | None = None


def _was_serving(text: str) -> bool:
    """For an excerpt that lacks the line which says so."""
    if _STARTING.search(text):
        return False
    return bool(_STEPPING.search(text)) or not text.startswith("non-default args:")


def _boot(text: str) -> Boot:
    ready = _READY.search(text)
    # What it printed on the way up did not stop it.
    rest = text[ready.end() :] if ready else text
    error, dead = fatal_error(rest), _DEAD.search(rest)
    if not (error or dead):
        return Boot(text, OK if ready or _SIZED.search(text) or _ALIVE.search(text) else None)
    message = masked("", error[0])[:600] if error else None
    death = deaths.diagnose(rest, bool(ready) or _was_serving(text))
    goes_on = error and not dead and _ALIVE.search(rest, rest.rfind(error[1][-1]))
    if goes_on and death.outcome == deaths.OTHER_CRASH:
        return Boot(text, OK, error=message)
    return Boot(text, death.outcome, death, message)


def boots(text: str, most: int) -> list[Boot]:
    """The last ones. What comes before the first start counts only if a server died in it."""
    before, *started = _START.split(text)
    found = [_boot(part) for part in started[-most:]]
    if len(started) < most:
        earlier = _boot(before)
        is_a_boot = earlier.outcome != deaths.OTHER_CRASH or _DEAD.search(before)
        if not started or (earlier.death and is_a_boot):
            found.insert(0, earlier)
    return found
