"""The table of the plan that a server logs at boot."""

from genesis_lab.catalogue.declaration import Patch
from genesis_lab.catalogue.plan import Plan


def _describe_forecast(patch: Patch, applies: bool | None) -> str:
    if applies is None:
        return "unknown; its forecast failed"
    if patch.why_inapplicable:
        return f"{'likely' if applies else 'unlikely'}; the workers will say"
    return "yes" if applies else f"no, only when {patch.applies_when}"


def format_plan(plan: Plan, forecasts: dict[str, bool], receipt_folder: str) -> str:
    """Returns the table that the server logs, with one row per patch."""
    rows = [("id", "name", "why", "applies")]
    for patch in plan.patches:
        forecast = _describe_forecast(patch, forecasts.get(patch.id))
        rows.append((patch.id, patch.name, plan.reasons[patch.id], forecast))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([f"genesis-lab plan {plan.digest}, receipts in {receipt_folder}", *lines])
