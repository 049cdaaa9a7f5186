#!/bin/sh
# Flags in plain variables.
MEMORY="--gpu-memory-utilization 0.9 --max-model-len 8192 --no-enable-prefix-caching"
EAGER=--enforce-eager
GENESIS_ENABLE_P67=1 python3 -m vllm.entrypoints.openai.api_server --model org/model $MEMORY $EAGER
