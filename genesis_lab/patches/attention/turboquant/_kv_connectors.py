"""Which of vLLM's KV connectors could pass a page between servers whose layouts differ.

Whatever is not known to be safe counts as unsafe, so a connector that vLLM adds is refused.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genesis_lab.catalogue.declaration import OFF

# Only the server that filled them knows what they hold, also on disk.
PRIVATE_CONNECTORS = ("SimpleCPUOffloadConnector", "DecodeBenchConnector")
PRIVATE_TIERS = ("example",)
# These name their contents through vLLM's `FileMapper`.
KEYED_TIERS = ("fs", "obj", "p2p")
NIXL_CONNECTORS = ("NixlConnector", "NixlPullConnector", "NixlPushConnector")
# With no other setting, LMCache keeps pages in the server's own memory.
LMCACHE_LOCAL_SETTINGS = frozenset(
    {
        "cache_policy",
        "chunk_size",
        "config_file",
        "enable_async_loading",
        "local_cpu",
        "log_level",
        "max_local_cpu_size",
        "max_local_disk_size",
        "numa_mode",
        "pre_caching_hash_algorithm",
        "remote_serde",
        "reserve_local_cpu_size",
        "save_decode_cache",
        "save_unfull_chunk",
        "track_usage",
        "use_experimental",
        "use_layerwise",
    }
)


@dataclass(frozen=True)
class Connector:
    """One KV connector, as a `KVTransferConfig` names it."""

    name: str | None
    module_path: str | None
    extra_config: Mapping[str, Any]


def flatten_connectors(transfer_config: Mapping[str, Any]) -> Iterator[Connector]:
    """Yields the connectors in a `KVTransferConfig`'s fields, and a MultiConnector's members."""
    connector = Connector(
        transfer_config.get("kv_connector"),
        transfer_config.get("kv_connector_module_path"),
        transfer_config.get("kv_connector_extra_config") or {},
    )
    if connector.name == "MultiConnector" and not connector.module_path:
        for member in connector.extra_config.get("connectors") or ():
            yield from flatten_connectors(member)
    elif connector.name:
        yield connector


def unsafe_reason(
    connector: Connector, environ: Mapping[str, str], *, layout_in_keys: bool
) -> str | None:
    """Returns why the connector could mix page layouts.

    It returns None if the connector's store is private, or tells layouts apart.

    layout_in_keys: whether this server's `FileMapper` has its layout in its keys
    """
    name, extra_config = connector.name, connector.extra_config
    if connector.module_path:
        return f"{name} from {connector.module_path} is not one of vLLM's own connectors"
    if name in PRIVATE_CONNECTORS:
        return None
    if name in NIXL_CONNECTORS:
        if extra_config.get("enforce_handshake_compat", True):
            return None
        return f"{name} does not check its peers while enforce_handshake_compat is false"
    if name == "OffloadingConnector":
        return _offloading_unsafe_reason(extra_config, layout_in_keys)
    if name == "LMCacheConnectorV1":
        return _lmcache_unsafe_reason(extra_config, environ)
    return f"{name} does not record the layout of a page"


def _offloading_unsafe_reason(extra_config: Mapping[str, Any], layout_in_keys: bool) -> str | None:
    spec = extra_config.get("spec_name", "CPUOffloadingSpec")
    if spec == "CPUOffloadingSpec":
        return None
    if spec == "FSOffloadingSpec":
        tiers = ["fs"]
    elif spec == "TieringOffloadingSpec":
        tiers = [tier.get("type") for tier in extra_config.get("secondary_tiers") or ()]
    else:
        return f"the offloading spec {spec} does not record the layout of a page"
    for tier in tiers:
        if tier not in (*PRIVATE_TIERS, *KEYED_TIERS):
            return f"the offloading tier {tier} does not record the layout of a page"
        if tier in KEYED_TIERS and not layout_in_keys:
            return f"the keys of the offloading tier {tier} do not cover the drafter's cache type"
    return None


def _lmcache_unsafe_reason(
    extra_config: Mapping[str, Any], environ: Mapping[str, str]
) -> str | None:
    import yaml

    settings = [
        *_with_prefix(environ, "LMCACHE_").items(),
        *_with_prefix(extra_config, "lmcache.").items(),
    ]
    if file := environ.get("LMCACHE_CONFIG_FILE"):
        try:
            settings += dict(yaml.safe_load(Path(file).read_text()) or {}).items()
        except (OSError, TypeError, ValueError, yaml.YAMLError):
            return f"LMCache's settings cannot be read from {file}"
    set_names = {str(name) for name, value in settings if _is_set(value)}
    if non_local := sorted(set_names - LMCACHE_LOCAL_SETTINGS):
        return (
            f"with {', '.join(non_local)} set, LMCache may keep pages outside this server's memory"
        )
    return None


def _with_prefix(settings: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Returns the settings whose names have the prefix, keyed by the rest in lower case."""
    return {
        name.removeprefix(prefix).lower(): value
        for name, value in settings.items()
        if name.startswith(prefix)
    }


def _is_set(value: Any) -> bool:
    return bool(value) and str(value).lower() not in OFF
