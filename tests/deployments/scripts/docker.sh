#!/bin/bash
# Needs the NVIDIA container toolkit.
IMAGE=vllm/vllm-openai:v0.35.0
docker pull "$IMAGE"
docker run --rm --gpus all --ipc=host \
  -p 8000:8000 \
  -v /srv/weights:/weights \
  -e HF_TOKEN \
  "$IMAGE" org/model \
  --max-model-len 32768 \
  --gpu-memory-utilization 0.9 \
  --speculative-config.method mtp --speculative-config.num_speculative_tokens 3 \
  --enforce-eager
