"""A worker's main loop: calls the functions that its owner names."""

import ctypes
import pkgutil
import resource
import signal
import sys
from multiprocessing.connection import Connection

PR_SET_PDEATHSIG = 1


def _describe_error(error: BaseException) -> str:
    """Returns the type and the first line of the root cause."""
    # Triton wraps an error in one more for each inlined function.
    while error.__cause__ is not None:
        error = error.__cause__
    text = getattr(error, "error_message", None) or str(error)
    return ": ".join([type(error).__name__, *text.strip().splitlines()[:1]])


def _gpu_is_lost() -> bool:
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except Exception:
        return True
    return False


def main(pipe: "Connection[object, tuple[str, tuple[object, ...]]]") -> None:
    """Answers each call with `ok`, `error`, or `lost` if the CUDA context is gone."""
    # Even when its owner is killed, a hung worker must not keep the GPU.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while True:
        try:
            function, args = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(("ok", pkgutil.resolve_name(function)(*args)))
        except Exception as error:
            pipe.send(("lost" if _gpu_is_lost() else "error", _describe_error(error)))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
