# `docker compose up` runs the whole job, from a corpus to an exported translator.
# `docker compose up teacher` starts the teacher service instead.
# Settings come from .env; see .env.example. Without a GPU, add: -f docker-compose.yml -f docker-compose.cpu.yml
name: stillhouse

x-container: &container
  build:
    context: .
    dockerfile: docker/Dockerfile
  init: true
  shm_size: 8gb
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: all
            capabilities: [gpu]

x-teacher: &teacher
  TEACHER: ${TEACHER:-HuggingFaceTB/SmolLM2-360M-Instruct}
  ENGINE: ${ENGINE:-vllm}
  TENSOR_PARALLEL: ${TENSOR_PARALLEL:-1}
  HF_HOME: /models
  HF_TOKEN: ${HF_TOKEN:-}

# Settings reach the shell as variables, so that a file name is never read as a command.
services:
  trainer:
    <<: *container
    command:
      - sh
      - -efc
      - |
        trap true TERM INT # outlive a stop, while the trainer saves
        test -z "$$RETIRED" || { echo "Move PRECOMPUTE_OPTIONS and TRAIN_OPTIONS to RUN_OPTIONS." >&2; exit 1; }
        stillhouse run "$$CORPUS" --source-lang "$$SOURCE_LANG" --target-lang "$$TARGET_LANG" --out "$$JOB-work" \
          --teacher "$$TEACHER" --engine "$$ENGINE" --tensor-parallel "$$TENSOR_PARALLEL" $$OPTIONS
        nmt export --overwrite "$$JOB-work" "$$JOB-export"
    environment:
      <<: *teacher
      CORPUS: /corpus/${CORPUS:-sample.de-en.tsv}
      SOURCE_LANG: ${SOURCE_LANG:-de}
      TARGET_LANG: ${TARGET_LANG:-en}
      JOB: /runs/${JOB:-sample}
      OPTIONS: ${RUN_OPTIONS:-}
      RETIRED: ${PRECOMPUTE_OPTIONS:-}${TRAIN_OPTIONS:-} # they must not be ignored in silence
      TINI_KILL_PROCESS_GROUP: "1" # so that a stop reaches the trainer behind the shell
    volumes:
      - ${CORPUS_DIR:-./examples}:/corpus:ro
      - models:/models
      - runs:/runs
    stop_grace_period: 2m

  teacher:
    <<: *container
    profiles: [service]
    command:
      - sh
      - -efc
      - |
        exec teacher serve --teacher "$$TEACHER" --engine "$$ENGINE" --tensor-parallel "$$TENSOR_PARALLEL" \
          --store /store --token-file /secrets/token --host 0.0.0.0 --port 8000 --unload-after 600
    environment: *teacher
    ports:
      - 127.0.0.1:${PORT:-8000}:8000
    volumes:
      - models:/models
      - store:/store
      - secrets:/secrets
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 5s
      timeout: 5s
      start_period: 60m # the first start downloads the teacher

volumes:
  models:
  store:
  runs:
  secrets:
