"""Programs that `make test` fetches beside Python."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest
import redis

from genesis_lab.server.local import free_port
from tests.processes import wait_for

PASSWORD = "made-up-password"


def find_program(name):
    """Returns the program's path, or skips the test if it is not installed."""
    path = os.pathsep.join([f"{sys.prefix}/compose/bin", os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip(f"needs {name}")


@contextlib.contextmanager
def redis_server(port=None):
    """Starts Redis on loopback, and yields its process and its URL. It writes no file."""
    port = port or free_port()
    options = {"bind": "127.0.0.1", "port": port, "save": "", "requirepass": PASSWORD}
    arguments = [
        argument for key, value in options.items() for argument in (f"--{key}", str(value))
    ]
    url = f"redis://:{PASSWORD}@127.0.0.1:{port}/0"

    def is_ready():
        with contextlib.suppress(redis.ConnectionError), redis.from_url(url) as client:
            return client.ping()

    with subprocess.Popen(
        [find_program("redis-server"), *arguments], stdout=subprocess.DEVNULL
    ) as process:
        try:
            wait_for(is_ready)
            yield process, url
        finally:
            process.kill()
