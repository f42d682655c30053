# The same job without a GPU: docker compose -f docker-compose.yml -f docker-compose.cpu.yml up
x-cpu: &cpu
  args:
    BASE_IMAGE: python:3.11.7-slim-bookworm
    PIP_ARGUMENTS: . --constraint constraints.txt --extra-index-url https://download.pytorch.org/whl/cpu

services:
  teacher:
    build: *cpu
    environment:
      ENGINE: torch
    deploy: !reset null
  precompute:
    build: *cpu
  trainer:
    build: *cpu
    deploy: !reset null
