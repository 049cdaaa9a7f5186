"""What the plugin adds to the start of a vLLM process when no flag is set.

    python benchmarks/plugin_cost.py data/plugin-cost.json

Each fresh process imports vLLM's loader, then times `load_general_plugins` with our plugin and
without it, in turn.
"""

import os
import subprocess
import sys
from pathlib import Path

from record import write_record

from genesis_lab.overlay.plugin import PREFIXES
from genesis_lab.server.command import PLUGIN

ROUNDS = 5
TIMING_SCRIPT = """
import time
from vllm.plugins import load_general_plugins
start = time.perf_counter()
load_general_plugins()
print(time.perf_counter() - start)
"""


def load_seconds(plugins: str) -> float:
    """Returns how long a fresh process takes to load these plugins, with none of our flags set."""
    dropped = (*PREFIXES, "VLLM_TARGET_DEVICE")
    env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    env["VLLM_PLUGINS"] = plugins
    output = subprocess.check_output([sys.executable, "-c", TIMING_SCRIPT], env=env)
    return float(output.split()[-1])


if __name__ == "__main__":
    results = [{"without": load_seconds(""), "with": load_seconds(PLUGIN)} for _ in range(ROUNDS)]
    write_record(Path(sys.argv[1]), results)
