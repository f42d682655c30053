# The same job without a GPU: docker compose -f docker-compose.yml -f docker-compose.cpu.yml up
x-cpu: &cpu
  build:
    args:
      BASE_IMAGE: python:3.14.8-slim-bookworm
      PIP_ARGUMENTS: .[ray,s3] --constraint constraints.txt --extra-index-url https://download.pytorch.org/whl/cpu
  environment:
    ENGINE: torch

services:
  trainer:
    <<: *cpu
    deploy: !reset null
  teacher:
    <<: *cpu
    deploy: !reset null
