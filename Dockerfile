# The official vLLM image, with genesis-lab's patches and kernels:
#   docker build -t genesis-lab .
ARG VLLM_IMAGE=vllm/vllm-openai:v0.35.0
FROM ${VLLM_IMAGE}

# The patches need nothing that vLLM lacks, so none of the image's packages changes.
RUN --mount=type=bind,target=/tmp/genesis-lab,rw \
    python3 -m pip install --no-deps --no-cache-dir /tmp/genesis-lab
