"""A receipt is one process's JSON record of what it installed and how often each patch ran.

Receipts travel as files, which also works from inside a container. A reader that needs fresh counts
writes a token to the file `sync`; every live process then rewrites its receipt with that token.
"""

import atexit
import json
import logging
import multiprocessing
import os
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from genesis_lab.catalogue.plan import Plan
from genesis_lab.files import write_atomically
from genesis_lab.overlay import applicability, engagement, tuned

FOLDER_VARIABLE = "GENESIS_LAB_RECEIPTS"
POLL_SECONDS = 0.25
REWRITE_SECONDS = 5.0

Receipt = dict[str, Any]


class Writer:
    """Keeps this process's receipt up to date from a background thread."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self._folder = folder
        self._plan = plan

    def start(self) -> None:
        """Starts writing, here and in every process that is forked from this one."""
        self._start_thread()
        os.register_at_fork(after_in_child=self._start_thread)
        atexit.register(self._write, exited=True)

    def _start_thread(self) -> None:
        self._lock = threading.Lock()
        self._last_written: Receipt = {}
        self._write()
        threading.Thread(target=self._poll, name="genesis-receipt", daemon=True).start()

    def _read_sync_token(self) -> str:
        try:
            return (self._folder / "sync").read_text()
        except OSError:
            return ""

    def _poll(self) -> None:
        next_write = 0.0
        while True:
            time.sleep(POLL_SECONDS)
            if (
                time.monotonic() >= next_write
                or self._read_sync_token() != self._last_written["sync"]
            ):
                self._write()
                next_write = time.monotonic() + REWRITE_SECONDS

    def _write(self, exited: bool = False) -> None:
        # The token is read before the counts, so the counts are no older than the request.
        token = self._read_sync_token()
        counts = engagement.totals()
        receipt = {
            "pid": os.getpid(),
            "process": multiprocessing.current_process().name,
            "plan": self._plan.digest,
            "installed": self._plan.shown_settings,
            "engaged": {patch_id: counts.get(patch_id, 0) for patch_id in self._plan.settings},
            "counters": {
                name: count for name, count in counts.items() if name not in self._plan.settings
            },
            "tuned": tuned.lookups(),
            **applicability.receipt_fields(),
            "sync": token,
            "exited": exited,
        }
        with self._lock:
            if receipt == self._last_written or self._last_written.get("exited"):
                return
            is_first = not self._last_written
            self._last_written = receipt
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                # Another package's tunable may parse to any type.
                text = json.dumps(receipt, default=str)
                write_atomically(self._folder / f"{os.getpid()}.json", text)
            except OSError as error:
                if is_first:
                    logging.getLogger("vllm.genesis_lab").warning("No receipt: %s", error)


def engagement_counts(receipts: Iterable[Receipt]) -> Counter[str]:
    """Returns each patch's count, summed over all of a server's processes."""
    total: Counter[str] = Counter()
    for receipt in receipts:
        total.update(receipt["engaged"])
    return total


def read(folder: Path, timeout: float = 10.0) -> list[Receipt]:
    """Returns every process's receipt, up to date unless it did not answer within the timeout."""
    token = uuid.uuid4().hex
    write_atomically(folder / "sync", token)
    deadline = time.monotonic() + timeout
    while True:
        receipts = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
        are_fresh = all(receipt["exited"] or receipt["sync"] == token for receipt in receipts)
        if are_fresh or time.monotonic() >= deadline:
            return receipts
        time.sleep(0.05)
