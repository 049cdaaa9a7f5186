"""Reads what a boot's workers logged about which patches apply."""

import re

from genesis_lab.server import log_stats

_SUBJECT = r"to the (?:loaded model|layers of rank \d+)"
_APPLIES = re.compile(rf"genesis-lab: (\w+) applies {_SUBJECT}")
_DOES_NOT_APPLY = re.compile(
    rf"genesis-lab: (\w+) does not apply {_SUBJECT}: (.{{1,300}}?)\.(?= |$)"
)


def inapplicable_patches(text: str) -> dict[str, str]:
    """Returns, by patch id, why a patch has nothing to do.

    A patch that applies to any pipeline stage is left out.
    """
    boot = log_stats.last_boot(text)
    applying = set(_APPLIES.findall(boot))
    return {
        patch_id: reason
        for patch_id, reason in _DOES_NOT_APPLY.findall(boot)
        if patch_id not in applying
    }
