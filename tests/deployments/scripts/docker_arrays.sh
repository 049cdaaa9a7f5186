#!/bin/bash
TAG="${TAG:-v0.35.0}"
docker_flags=(--rm --gpus all)  # no name, so that two can run
model=(org/model)
docker run "${docker_flags[@]}" "vllm/vllm-openai:$TAG" "${model[@]}" "$@"
