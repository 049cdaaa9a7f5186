"""Names the user's file in the errors that reading it raises."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from genesis_lab.errors import InputError


@contextlib.contextmanager
def prefix_errors_with(path: Path) -> Iterator[None]:
    """Re-raises an InputError or OSError as an InputError that starts with the path."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
