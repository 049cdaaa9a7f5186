"""How long a run of 10,000 trials takes to load and analyse, and in how much memory.

    python benchmarks/large_run.py data/large-run.json

The run is made of copies of the recorded quickstart's trials, with answers of the default length,
in a temporary folder. A fresh process then opens it and makes every section and frame.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from record import write_record

from genesis_lab import shipped

ARMS = 20
ROUNDS = 500
REQUESTS = 3
OUTPUT_TOKENS = 256
REPORT_SCRIPT = """
import sys
from genesis_lab import notebook

run = notebook.ablation(out=sys.argv[1])
for name in dir(run):
    if not name.startswith("_") and callable(section := getattr(run, name)):
        section()
dict(run.frames)
"""


def write_run(folder: Path, rounds: int = ROUNDS) -> None:
    """Writes a run with a copy of the quickstart's first trial for each arm and round."""
    source = shipped.RECORDED_QUICKSTART
    arms = [f"arm {index}" for index in range(ARMS)]
    header = json.loads((source / "run.json").read_text())
    header["experiment"] |= {"patches": [], "arms": {arm: {} for arm in arms}, "rounds": rounds}
    (folder / "run.json").write_text(json.dumps(header))

    timing, *_, scoring = (
        json.loads(file.read_text()) for file in sorted(source.glob("trials/*.json"))
    )
    for workload in timing["result"]["workloads"]:
        request = workload["requests"][0]
        request["token_ids"] = list(islice(cycle(request["token_ids"]), OUTPUT_TOKENS))
        workload["requests"] = [request] * REQUESTS
    (folder / "trials").mkdir()
    trial_ids = [f"{index + 1:03}" for index in range(ARMS * rounds)]
    for index, trial_id in enumerate(trial_ids):
        trial = timing | {"id": trial_id, "arm": arms[index % ARMS], "round": index // ARMS + 1}
        (folder / "trials" / f"{trial_id}-.json").write_text(json.dumps(trial))

    for key in ("scores", "distances"):
        answers = scoring["result"][key][timing["id"]] * REQUESTS
        scoring["result"][key] = dict.fromkeys(trial_ids, answers)
    (folder / "trials" / f"{len(trial_ids) + 1}-.json").write_text(json.dumps(scoring))


def main(target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_run(Path(folder))
        started = time.monotonic()
        subprocess.run([sys.executable, "-c", REPORT_SCRIPT, folder], check=True)
        seconds = round(time.monotonic() - started, 1)
    peak_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
    result = {"trials": ARMS * ROUNDS, "seconds": seconds, "peak_mib": peak_mib}
    print(result)
    write_record(target, [result])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
