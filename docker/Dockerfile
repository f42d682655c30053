# One image for both services. vLLM's own pins decide the versions of torch and transformers.
# The full Python image has the C compiler that vLLM's kernels need at run time.
ARG BASE_IMAGE=python:3.14.8-bookworm
FROM ${BASE_IMAGE}
ARG PIP_ARGUMENTS=".[cuda,ray,s3,vllm]"

WORKDIR /opt/stillhouse
COPY pyproject.toml constraints.txt README.md ./
COPY cache_tools cache_tools
COPY stillhouse stillhouse
COPY teacher_server teacher_server
COPY trainer trainer
RUN python3 -m pip install --no-cache-dir ${PIP_ARGUMENTS}

# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 stillhouse \
    && install --directory --owner stillhouse /models /store /runs /secrets
USER stillhouse
WORKDIR /home/stillhouse
ENV HOME=/home/stillhouse
ENTRYPOINT []
