"""The `vllm.general_plugins` entry point, which every vLLM process calls."""

import os

# P18b and P23 keep the variables that Genesis gave them.
PREFIXES = ("GENESIS_", "VLLM_TQ_DECODE_", "VLLM_MARLIN_FP32_REDUCE")

_registered = False


def register() -> None:
    """Installs the plan. Any error here stops the boot.

    vLLM only logs a plugin that fails to import, so this module imports nothing that could fail.
    """
    global _registered
    if _registered:
        return
    _registered = True
    if os.environ.get("VLLM_TARGET_DEVICE") == "cpu":
        from genesis_lab.overlay import cpu

        cpu.install()
    if any(name.upper().startswith(PREFIXES) for name in os.environ):
        from genesis_lab.overlay import installer

        installer.install_from_environment()
