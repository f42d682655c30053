# The whole job: the teacher serves, precompute fills a cache and frees the GPU, the trainer trains and exports.
# Settings come from .env; see .env.example. Without a GPU, add: -f docker-compose.yml -f docker-compose.cpu.yml
name: stillhouse

x-image: &image
  build:
    context: .
    dockerfile: docker/Dockerfile
  init: true

x-gpus: &gpus
  resources:
    reservations:
      devices:
        - driver: nvidia
          count: all
          capabilities: [gpu]

x-job: &job
  CACHE: /caches/${JOB:-sample}.zarr
  RUN: /runs/${JOB:-sample}

# Settings reach the shell as variables, so that a file name is never read as a command.
services:
  teacher:
    <<: *image
    command:
      - sh
      - -efc
      - |
        exec teacher serve --teacher "$$TEACHER" --engine "$$ENGINE" --tensor-parallel "$$TENSOR_PARALLEL" \
          --store /store --token-file /secrets/token --host 0.0.0.0 --port 8000 --unload-after 600
    environment:
      TEACHER: ${TEACHER:-HuggingFaceTB/SmolLM2-360M-Instruct}
      ENGINE: ${ENGINE:-vllm}
      TENSOR_PARALLEL: ${TENSOR_PARALLEL:-1}
      HF_HOME: /models
      HF_TOKEN: ${HF_TOKEN:-}
    ports:
      - 127.0.0.1:${PORT:-8000}:8000
    volumes:
      - models:/models
      - store:/store
      - secrets:/secrets
    shm_size: 8gb
    deploy: *gpus
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 5s
      timeout: 5s
      start_period: 60m # the first start downloads the teacher

  precompute:
    <<: *image
    command:
      - sh
      - -efc
      - |
        precompute-logits "$$CORPUS" --source-lang "$$SOURCE_LANG" --target-lang "$$TARGET_LANG" --out "$$CACHE" \
          --server "$$SERVER" --token-file /secrets/token $$OPTIONS
        teacher unload --server "$$SERVER" --token-file /secrets/token
    environment:
      <<: *job
      CORPUS: /corpus/${CORPUS:-sample.de-en.tsv}
      SOURCE_LANG: ${SOURCE_LANG:-de}
      TARGET_LANG: ${TARGET_LANG:-en}
      SERVER: http://teacher:8000
      OPTIONS: ${PRECOMPUTE_OPTIONS:-}
    volumes:
      - ${CORPUS_DIR:-./examples}:/corpus:ro
      - caches:/caches
      - secrets:/secrets:ro
    depends_on:
      teacher:
        condition: service_healthy

  trainer:
    <<: *image
    command:
      - sh
      - -efc
      - |
        trap true TERM INT # outlive a stop, while the trainer saves
        nmt train /config/student.yaml "cache=$$CACHE" "out=$$RUN" $$OPTIONS
        nmt export --overwrite "$$RUN" "$$RUN-export"
    environment:
      <<: *job
      HF_HOME: /models
      TINI_KILL_PROCESS_GROUP: "1" # so that a stop reaches the trainer behind the shell
      OPTIONS: ${TRAIN_OPTIONS:-}
    volumes:
      - ${CORPUS_DIR:-./examples}:/corpus:ro
      - models:/models
      - caches:/caches:ro
      - runs:/runs
    stop_grace_period: 2m
    deploy: *gpus
    depends_on:
      precompute:
        condition: service_completed_successfully

volumes:
  models:
  store:
  caches:
  runs:
  secrets:
