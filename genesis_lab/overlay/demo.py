"""`python -m genesis_lab.overlay.demo ID FILE` writes a patch's demo, without it and with it."""

import json
import sys
from pathlib import Path

from genesis_lab.catalogue.plan import LIST_VARIABLE, resolve
from genesis_lab.catalogue.registry import find_installable_patch
from genesis_lab.overlay import engagement, installer, plugin


def main(patch_id: str, output_path: str) -> None:
    """Writes both outputs and the counts as JSON. Tunables come as JSON on standard input."""
    patch = find_installable_patch(patch_id)
    assert patch.demo
    plugin.register()
    before = patch.demo()
    installer.install(resolve(json.load(sys.stdin) | {LIST_VARIABLE: patch.id}))
    after = patch.demo()
    Path(output_path).write_text(json.dumps([before, after, engagement.totals()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
