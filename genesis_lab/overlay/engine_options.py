"""Prints the options of `vllm serve` as JSON, for `server/engine_options.json`.

With that file an experiment is checked in milliseconds, without importing vLLM.
"""

import argparse
import dataclasses
import json
import typing
from typing import Any


def _nested_keys() -> dict[str, list[str]]:
    """Returns the keys of each option that takes a JSON object."""
    from vllm.config import SpeculativeConfig
    from vllm.engine.arg_utils import AsyncEngineArgs

    configs = {"speculative_config": SpeculativeConfig}
    for field in dataclasses.fields(AsyncEngineArgs):
        for field_type in (field.type, *typing.get_args(field.type)):
            if dataclasses.is_dataclass(field_type):
                configs[field.name] = field_type
    return {
        name: sorted(field.name for field in dataclasses.fields(config) if field.init)
        for name, config in configs.items()
    }


def describe() -> dict[str, dict[str, Any]]:
    """Returns by option its `kind`, `choices` and nested `keys`, where it has them."""
    from vllm.config.cache import CacheDType
    from vllm.entrypoints.common.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    nested = _nested_keys()
    options = {}
    for action in make_arg_parser(FlexibleArgumentParser())._actions:
        flags = [flag for flag in action.option_strings if flag.startswith("--")]
        if not flags or action.dest == "help":
            continue
        name = flags[0][2:].replace("-", "_")
        option: dict[str, Any] = {}
        if isinstance(action, argparse.BooleanOptionalAction):
            option["kind"] = "switch"
        elif action.nargs == 0:
            option["kind"] = "flag"
        elif action.nargs in ("+", "*"):
            option["kind"] = "list"
        # The choices of a device depend on the machine that asks.
        if action.choices and "kind" not in option and not name.endswith("_device"):
            option["choices"] = sorted(map(str, action.choices))
        if name in nested:
            option["keys"] = nested[name]
        options[name] = option
    options["kv_cache_dtype"]["choices"] = sorted(typing.get_args(CacheDType))
    return dict(sorted(options.items()))


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(option)}" for name, option in describe().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
