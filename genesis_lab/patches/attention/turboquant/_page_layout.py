"""Keeps our TurboQuant pages apart from stock's, which have the same size and other contents.

The layout's name goes into the keys of vLLM's offloading tiers and into NIXL's handshake. A
connector that can carry no name, and that another server could read, stops the boot.
"""

import hashlib
import importlib
import inspect
import os
from collections.abc import Callable
from typing import Any

from genesis_lab.overlay import ampere_path
from genesis_lab.overlay.hooks import around
from genesis_lab.patches.attention.turboquant import _kv_connectors

# Change a name whenever its bytes change meaning: stored pages outlive a release.
BLOCKS = "genesis-blocks-v1"
E4M3_SLOTS = "genesis-e4m3-slots-v1"

_CONNECTORS = "vllm.distributed.kv_transfer.kv_connector"
DEPENDS_ON = (
    "vllm.v1.kv_offload.file_mapper:FileMapper",
    f"{_CONNECTORS}.factory:KVConnectorFactory.create_connector",
    f"{_CONNECTORS}.factory:KVConnectorFactory.get_connector_class",
)
# Importing NIXL loads its library and sets a variable of UCX, so only a server that uses it does.
NIXL_HASH = f"{_CONNECTORS}.v1.nixl.base_worker:compute_nixl_compatibility_hash"

_patch_ids: set[str] = set()


def guard(patch_id: str) -> None:
    """For a patch that changes what a page holds: P40, P67 or GL2."""
    if not _patch_ids:
        _name_layout_in_tier_keys()
        _name_layout_in_nixl_handshakes()
        _refuse_unsafe_connectors()
    _patch_ids.add(patch_id)


def _some_card_lacks_e4m3() -> bool:
    from vllm.platforms import current_platform

    if ampere_path.is_requested(os.environ):
        return True
    # Through NVML: the API server and the scheduler must not create a CUDA context.
    cards = range(current_platform.device_count()) if current_platform.is_cuda() else ()
    return not all(current_platform.has_device_capability(89, card) for card in cards)


def _changed_by(cache_dtype: str) -> set[str]:
    """The patches that each make this cache's pages differ from stock's."""
    if not cache_dtype.startswith("turboquant_"):
        return set()
    if "GL2" in _patch_ids and cache_dtype == "turboquant_k8v4" and _some_card_lacks_e4m3():
        return _patch_ids
    return _patch_ids - {"GL2"}


def layout_name(cache_dtype: str) -> str | None:
    """None where the pages are stock's."""
    patch_ids = _changed_by(cache_dtype)
    if not patch_ids:
        return None
    return E4M3_SLOTS if patch_ids == {"GL2"} else BLOCKS


def _cache_dtypes(vllm_config: Any) -> list[str]:
    """The model's, and then the drafter's if it has its own."""
    of_drafter = getattr(vllm_config.speculative_config, "kv_cache_dtype", None)
    return [str(dtype) for dtype in (vllm_config.cache_config.cache_dtype, of_drafter) if dtype]


def _connectors(vllm_config: Any) -> list[_kv_connectors.Connector]:
    transfer_config = vllm_config.kv_transfer_config
    return list(_kv_connectors.connectors(vars(transfer_config))) if transfer_config else []


def _name_layout_in_tier_keys() -> None:
    from vllm.v1.kv_offload.file_mapper import FileMapper

    @around(FileMapper, "__init__")
    def name_layout(stock: Callable[..., None], mapper: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(stock).bind(mapper, *args, **kwargs).arguments
        if layout := layout_name(str(given["dtype"])):
            given["dtype"] = f"{given['dtype']}+{layout}"
        stock(**given)


def _nixl_hash(stock: Callable[..., str], vllm_config: Any, *args: Any, **kwargs: Any) -> str:
    stock_hash = stock(vllm_config, *args, **kwargs)
    layouts = sorted(set(filter(None, map(layout_name, _cache_dtypes(vllm_config)))))
    if not layouts:
        return stock_hash
    return hashlib.sha256("+".join([stock_hash, *layouts]).encode()).hexdigest()


def _name_layout_in_nixl_handshakes() -> None:
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

    @around(KVConnectorFactory, "create_connector")
    def create(stock: Callable[..., Any], config: Any, *args: Any, **kwargs: Any) -> Any:
        if any(each.name in _kv_connectors.NIXL_CONNECTORS for each in _connectors(config)):
            module_name, _, function = NIXL_HASH.partition(":")
            module = importlib.import_module(module_name)
            # One process can create a connector for its scheduler and one for its worker.
            if not hasattr(getattr(module, function), "__wrapped__"):
                around(module, function)(_nixl_hash)
        return stock(config, *args, **kwargs)


def _refuse_unsafe_connectors() -> None:
    from vllm.engine.arg_utils import EngineArgs

    # The finished config, as --kv-offloading-size also picks a connector.
    @around(EngineArgs, "create_engine_config")
    def create(stock: Callable[..., Any], arguments: Any, *args: Any, **kwargs: Any) -> Any:
        vllm_config = stock(arguments, *args, **kwargs)
        if vllm_config.kv_transfer_config and (reason := refusal(vllm_config)):
            raise SystemExit(f"genesis-lab stopped the boot: {reason}")
        return vllm_config


def refusal(vllm_config: Any) -> str | None:
    """Why this server must not boot, and what to do about it."""
    cache_dtypes = _cache_dtypes(vllm_config)
    patch_ids = sorted({patch_id for dtype in cache_dtypes for patch_id in _changed_by(dtype)})
    if not patch_ids:
        return None
    has_keys = layout_name(cache_dtypes[0]) is not None
    for connector in _connectors(vllm_config):
        if cause := _kv_connectors.why_unsafe(connector, os.environ, keys_name_layout=has_keys):
            return (
                f"with {' and '.join(patch_ids)}, TurboQuant pages differ from stock's, and "
                f"{cause}. A server that read the other kind would give wrong output in silence. "
                f"{_ways_out(patch_ids)}"
            )
    return None


def _ways_out(patch_ids: list[str]) -> str:
    flags = [f"GENESIS_DISABLE_{patch_id}=1" for patch_id in patch_ids]
    if "P67" in patch_ids:
        flags.append("GENESIS_ENABLE_P65=1")
    return (
        "Change that, or use OffloadingConnector (memory, fs, obj or p2p), NixlConnector or a "
        f"cache that is not TurboQuant, or keep stock's pages with {' '.join(flags)}."
    )
