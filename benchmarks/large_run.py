"""How long a run of 10,000 trials takes to load and analyse, and in how much memory.

    python benchmarks/large_run.py data/large-run.json

The run is made of copies of the recorded quickstart's trials, with answers of the default length,
in a temporary folder. A fresh process then opens it and makes every part of the report.
"""

import copy
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from record import write_record

from genesis_lab import shipped

ARMS, ROUNDS, REQUESTS, TOKENS = 20, 500, 3, 256
REPORT = """
import sys
from genesis_lab import notebook

run = notebook.ablation(out=sys.argv[1])
for part in dir(run):
    if not part.startswith("_"):
        getattr(run, part)()
"""


def write_run(folder: Path) -> None:
    source = shipped.RECORDED_QUICKSTART
    header = json.loads((source / "run.json").read_text())
    first, *_, scoring = (json.loads(p.read_text()) for p in sorted(source.glob("trials/*.json")))
    arms = [f"arm {i}" for i in range(ARMS)]
    header["experiment"] |= {"patches": [], "arms": dict.fromkeys(arms, {}), "rounds": ROUNDS}  # noqa: RUF024
    (folder / "trials").mkdir()
    (folder / "run.json").write_text(json.dumps(header))
    for workload in first["result"]["workloads"]:
        request = workload["requests"][0]
        request["token_ids"] = (request["token_ids"] * TOKENS)[:TOKENS]
        workload["requests"] = [copy.copy(request) for _ in range(REQUESTS)]
    score, scores = scoring["result"]["scores"][first["id"]], {}
    for number in range(ARMS * ROUNDS):
        place = {"id": f"{number + 1:03}", "arm": arms[number % ARMS], "round": number // ARMS + 1}
        (folder / "trials" / f"{place['id']}-.json").write_text(json.dumps(first | place))
        scores[place["id"]] = (score * REQUESTS)[: 2 * REQUESTS]
    last = scoring | {"result": {"scores": scores}}
    (folder / "trials" / f"{ARMS * ROUNDS + 1}-.json").write_text(json.dumps(last))


def main(target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_run(Path(folder))
        started = time.monotonic()
        subprocess.run([sys.executable, "-c", REPORT, folder], check=True)
        seconds = round(time.monotonic() - started, 1)
    peak_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
    result = {"trials": ARMS * ROUNDS, "seconds": seconds, "peak_mib": peak_mib}
    print(result)
    write_record(target, [result])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
