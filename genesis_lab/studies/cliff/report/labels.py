"""The words for a setting, a probe's outcome and an edge's status, in every part of the report."""

from genesis_lab.server import crashes, options
from genesis_lab.server.command import GIB
from genesis_lab.studies.cliff.edges import Edge
from genesis_lab.studies.cliff.memory_settings import MemorySettingResult
from genesis_lab.workloads import ceilings
from genesis_lab.workloads.ceilings import Probe

OUTCOMES = {
    ceilings.SERVED: "served",
    ceilings.REJECTED: "rejected",
    ceilings.HUNG: "hung",
    ceilings.TIMED_OUT: "timed out",
    crashes.REFUSED: "refused at boot",
    crashes.OOM_AT_BOOT: "out of memory at boot",
    crashes.OOM_AT_RUNTIME: "out of memory",
    crashes.OTHER_CRASH: "crashed",
}
SITES = {"gdn": "GDN", "ffn": "feed-forward", "draft": "drafter", "graph": "graphs"}
CONFIRMED = "confirmed"
NOT_SOUGHT = "not sought"


def outcome_label(probe: Probe) -> str:
    site = f" ({SITES.get(probe.site, probe.site)})" if probe.site else ""
    return OUTCOMES[probe.outcome] + site


def setting_label(result: MemorySettingResult) -> str:
    if result.setting is None:
        engine = result.experiment.servers[result.arm].engine
        cache_bytes = options.read_integer(engine, "kv_cache_memory_bytes")
        return f"a {cache_bytes / GIB:.3g} GiB cache" if cache_bytes else "vLLM's own sizing"
    if result.experiment.utilisation:
        return f"utilisation {result.setting:g}"
    return f"a {result.setting:g} GiB cache"


def status(edge: Edge) -> str:
    """Returns how well the edge is known, as one of five fixed phrases."""
    if edge.max_flaky_length:
        return "flaky"
    if edge.undecided_from:
        return "undecided"
    if not edge.is_closed:
        return "not narrowed down"
    return CONFIRMED if edge.is_confirmed else "seen on one boot"


def detailed_status(edge: Edge) -> str:
    """Returns the status, with the length that makes the edge flaky or undecided."""
    if edge.max_flaky_length:
        return f"flaky: {edge.max_flaky_length:,} got through at times"
    if edge.undecided_from:
        return f"undecided from {edge.undecided_from:,}: timed out"
    return status(edge)


def was_sought(result: MemorySettingResult, ceiling: str) -> bool:
    """Whether the search tried to close the edge. It always seeks some length that boots."""
    return ceiling in result.experiment.ceilings or not result.all_edges[ceiling].longest_served
