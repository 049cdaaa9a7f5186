"""Keeps our TurboQuant pages apart from stock's, which have the same size and other contents.

The layout's name goes into the keys of vLLM's offloading tiers and into NIXL's handshake. A
connector that can carry no name, and that another server could read, stops the boot.
"""

import hashlib
import importlib
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from genesis_lab.overlay.hooks import around, around_if_imported
from genesis_lab.patches.attention.turboquant import _kv_connectors

if TYPE_CHECKING:
    from vllm.config import VllmConfig

# Change a name whenever its bytes change meaning: stored pages outlive a release.
SUB_BLOCKS = "genesis-blocks-v1"
E4M3_SLOTS = "genesis-e4m3-slots-v1"

_CONNECTORS = "vllm.distributed.kv_transfer.kv_connector"
DEPENDS_ON = (
    "vllm.v1.kv_offload.file_mapper:FileMapper",
    f"{_CONNECTORS}.factory:KVConnectorFactory.create_connector",
    f"{_CONNECTORS}.factory:KVConnectorFactory.get_connector_class",
)
# Importing NIXL loads its library and sets a variable of UCX, so only a server that uses it does.
NIXL_HASH = f"{_CONNECTORS}.v1.nixl.base_worker:compute_nixl_compatibility_hash"


@dataclass(frozen=True)
class LayoutChange:
    """How one patch changes the bytes in a page."""

    patch_id: str
    layout_name: str
    # Whether it changes the pages of a cache with this dtype.
    applies_to: Callable[[str], bool]
    # The names of the layouts that no page has once this change applies.
    supersedes: tuple[str, ...] = ()
    # The flag to set in place of the patch, if switching it off is not enough.
    fallback_flag: str | None = None


_changes: list[LayoutChange] = []


def register(change: LayoutChange) -> None:
    """Records a patch's change to the pages. The first call hooks vLLM's connectors."""
    if not _changes:
        _name_layout_in_tier_keys()
        _name_layout_in_nixl_handshakes()
        _refuse_unsafe_connectors()
    _changes.append(change)


def _changes_to(cache_dtype: str) -> list[LayoutChange]:
    """Returns the changes that each make this cache's pages differ from stock's."""
    return [change for change in _changes if change.applies_to(cache_dtype)]


def layout_name(cache_dtype: str) -> str | None:
    """Returns the name of this cache's page layout, or None if its pages are stock's."""
    changes = _changes_to(cache_dtype)
    names = {change.layout_name for change in changes}
    superseded = {name for change in changes for name in change.supersedes}
    return "+".join(sorted(names - superseded)) or None


def _cache_dtypes(vllm_config: "VllmConfig") -> list[str]:
    """Returns the model's cache dtype, and then the drafter's if it has its own."""
    drafter_dtype = getattr(vllm_config.speculative_config, "kv_cache_dtype", None)
    return [str(dtype) for dtype in (vllm_config.cache_config.cache_dtype, drafter_dtype) if dtype]


def _connectors(vllm_config: "VllmConfig") -> list[_kv_connectors.Connector]:
    transfer_config = vllm_config.kv_transfer_config
    if not transfer_config:
        return []
    return list(_kv_connectors.flatten_connectors(vars(transfer_config)))


def _name_layout_in_tier_keys() -> None:
    from vllm.v1.kv_offload.file_mapper import FileMapper

    @around(FileMapper, "__init__")
    def name_layout(
        stock: Callable[..., None], mapper: FileMapper, *args: Any, **kwargs: Any
    ) -> None:
        arguments = inspect.signature(stock).bind(mapper, *args, **kwargs).arguments
        if layout := layout_name(str(arguments["dtype"])):
            arguments["dtype"] = f"{arguments['dtype']}+{layout}"
        stock(**arguments)


def _nixl_hash(
    stock: Callable[..., str], vllm_config: "VllmConfig", *args: Any, **kwargs: Any
) -> str:
    """Returns stock's compatibility hash, with the names of our layouts hashed into it."""
    stock_hash = stock(vllm_config, *args, **kwargs)
    names = {layout_name(cache_dtype) for cache_dtype in _cache_dtypes(vllm_config)}
    layouts = sorted(name for name in names if name)
    if not layouts:
        return stock_hash
    return hashlib.sha256("+".join([stock_hash, *layouts]).encode()).hexdigest()


def _name_layout_in_nixl_handshakes() -> None:
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

    @around(KVConnectorFactory, "create_connector")
    def create_connector(
        stock: Callable[..., Any], config: "VllmConfig", *args: Any, **kwargs: Any
    ) -> Any:
        if any(
            connector.name in _kv_connectors.NIXL_CONNECTORS for connector in _connectors(config)
        ):
            module_name, _, function = NIXL_HASH.partition(":")
            importlib.import_module(module_name)
            # One process can create a connector for its scheduler and one for its worker.
            around_if_imported(module_name, function, _nixl_hash)
        return stock(config, *args, **kwargs)


def _refuse_unsafe_connectors() -> None:
    from vllm.engine.arg_utils import EngineArgs

    # The finished config, as --kv-offloading-size also picks a connector.
    @around(EngineArgs, "create_engine_config")
    def create_engine_config(
        stock: Callable[..., Any], engine_args: EngineArgs, *args: Any, **kwargs: Any
    ) -> "VllmConfig":
        vllm_config = stock(engine_args, *args, **kwargs)
        if vllm_config.kv_transfer_config and (reason := refusal_message(vllm_config)):
            raise SystemExit(f"genesis-lab stopped the boot: {reason}")
        return vllm_config


def refusal_message(vllm_config: "VllmConfig") -> str | None:
    """Returns why this server must not boot and what to do about it, or None if it may."""
    cache_dtypes = _cache_dtypes(vllm_config)
    changes = [change for dtype in cache_dtypes for change in _changes_to(dtype)]
    if not changes:
        return None
    patch_ids = sorted({change.patch_id for change in changes})
    layout_in_keys = layout_name(cache_dtypes[0]) is not None
    for connector in _connectors(vllm_config):
        if cause := _kv_connectors.unsafe_reason(
            connector, os.environ, layout_in_keys=layout_in_keys
        ):
            return (
                f"with {' and '.join(patch_ids)}, TurboQuant pages differ from stock's, and "
                f"{cause}. A server that read the other kind would give wrong output in silence. "
                f"{_remedies(patch_ids, changes)}"
            )
    return None


def _remedies(patch_ids: list[str], changes: list[LayoutChange]) -> str:
    fallback_flags = {change.fallback_flag for change in changes if change.fallback_flag}
    flags = [f"GENESIS_DISABLE_{patch_id}=1" for patch_id in patch_ids]
    flags += [f"{flag}=1" for flag in sorted(fallback_flags)]
    return (
        "Change that, or use OffloadingConnector (memory, fs, obj or p2p), NixlConnector or a "
        f"cache that is not TurboQuant, or keep stock's pages with {' '.join(flags)}."
    )
