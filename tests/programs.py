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


def find(name):
    path = os.pathsep.join([f"{sys.prefix}/compose/bin", os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip(f"needs {name}")


@contextlib.contextmanager
def redis_server(port=None):
    """Gives the process and its address. It writes no file."""
    port = port or free_port()
    options = {"bind": "127.0.0.1", "port": port, "save": "", "requirepass": PASSWORD}
    words = [word for key, value in options.items() for word in (f"--{key}", str(value))]
    url = f"redis://:{PASSWORD}@127.0.0.1:{port}/0"

    def answers():
        with contextlib.suppress(redis.ConnectionError), redis.from_url(url) as client:
            return client.ping()

    with subprocess.Popen([find("redis-server"), *words], stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(answers)
            yield process, url
        finally:
            process.kill()
