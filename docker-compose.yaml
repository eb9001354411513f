# Airflow with Celery, on one machine. See docs/reference/deployment.md.
#
#   docker/make-env.sh
#   docker compose up --build                                          # real TPUs
#   docker compose -p tpuflow-emulator --profile emulator up --build   # emulated ones
name: tpuflow

x-environment: &environment
  AIRFLOW_HOME: /opt/airflow
  AIRFLOW__API__BASE_URL: http://127.0.0.1:${AIRFLOW_PORT:-8080}
  AIRFLOW__API__SECRET_KEY: ${API_SECRET_KEY:?run docker/make-env.sh}
  AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run docker/make-env.sh}
  AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run docker/make-env.sh}@redis:6379/0
  AIRFLOW__CELERY__WORKER_CONCURRENCY: ${WORKER_SLOTS:-4}
  AIRFLOW__CORE__DAGS_FOLDER: /project/dags
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run docker/make-env.sh}
  # Containers that share a network share its host name too. This gives each its LOGNAME.
  AIRFLOW__CORE__HOSTNAME_CALLABLE: getpass.getuser
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${AIRFLOW_DATABASE_PASSWORD:?run docker/make-env.sh}@postgres:5432/airflow
  AIRFLOW__LOGGING__BASE_LOG_FOLDER: /shared/logs
  AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL: "1"
  AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT: google-cloud-platform://
  GOOGLE_APPLICATION_CREDENTIALS: ${GOOGLE_CREDENTIALS:+/run/google/credentials.json}
  REALM_FOLDER: /shared/realm
  TPUFLOW_ARTIFACTS: ${TPUFLOW_ARTIFACTS:-/shared/artifacts}
  TPUFLOW_DATABASE_URL: postgresql://tpuflow:${RESULTS_DATABASE_PASSWORD:?run docker/make-env.sh}@results:5432/tpuflow
  TPUFLOW_DEPLOYMENT: ${TPUFLOW_DEPLOYMENT:?run docker/make-env.sh}
  TPUFLOW_HOME: /opt/airflow/tpuflow
  TPUFLOW_PROJECT: ${TPUFLOW_PROJECT:-}
  TPUFLOW_SECRET: ${TPUFLOW_SECRET:?run docker/make-env.sh}

x-mounts:
  - &entrypoint ./docker/entrypoint.sh:/entrypoint.sh:ro
  - &dags ./dags:/project/dags:ro
  - &include ./include:/project/include:ro
  - &logs logs:/shared/logs
  - &artifacts artifacts:/shared/artifacts
  - &realm realm:/shared/realm
  - &credentials
    type: bind
    source: ${GOOGLE_CREDENTIALS:-/dev/null}
    target: /run/google/credentials.json
    read_only: true
    bind: {create_host_path: false}

x-build: &build
  context: .
  dockerfile: docker/Dockerfile
  target: airflow
  args: {USER_ID: "${USER_ID:-1000}"}

x-timing: &timing
  interval: 60s
  timeout: 45s
  retries: 3
  start_period: 300s
  start_interval: 10s

x-after-migration: &after-migration
  migrate: {condition: service_completed_successfully}
  redis: {condition: service_healthy}
  results: {condition: service_healthy}

x-airflow: &airflow
  build: *build
  init: true
  entrypoint: [sh, /entrypoint.sh]
  restart: unless-stopped
  env_file: [docker/defaults.env, {path: docker/.env, required: false}] # Any further settings.
  volumes: [*entrypoint, *realm, *logs]
  depends_on: *after-migration

# The emulator and its TPUs listen on 127.x addresses only, so all that talks to them shares its
# network. Airflow's log servers would collide there, and the logs are on a volume anyway.
x-tpu-client: &tpu-client
  <<: *airflow
  network_mode: service:loopback
  depends_on:
    <<: *after-migration
    api-server: {condition: service_healthy}
    emulator: {condition: service_healthy, required: false, restart: true}

x-worker: &worker
  <<: *tpu-client
  command: [sh, -c, exec airflow celery worker --skip-serve-logs --celery-hostname "$$LOGNAME"]
  stop_grace_period: 2m
  volumes: [*entrypoint, *realm, *logs, *artifacts, *credentials, *dags, *include]
  healthcheck:
    <<: *timing
    test:
      - CMD-SHELL
      - celery --app airflow.providers.celery.executors.celery_executor.app
        inspect ping --timeout 20 --destination "celery@$$LOGNAME"

x-triggerer: &triggerer
  <<: *tpu-client
  command: [airflow, triggerer, --skip-serve-logs]
  volumes: [*entrypoint, *realm, *logs, *credentials]
  healthcheck:
    <<: *timing
    test: [CMD, airflow, jobs, check, --local, --job-type, TriggererJob]

x-postgres: &postgres
  image: postgres:17
  restart: unless-stopped
  healthcheck:
    <<: *timing
    # Over TCP: while the image sets the database up, it answers on its socket alone.
    test: [CMD, pg_isready, --host, 127.0.0.1]

services:
  postgres:
    <<: *postgres
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${AIRFLOW_DATABASE_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]

  results:
    <<: *postgres
    environment:
      POSTGRES_USER: tpuflow
      POSTGRES_PASSWORD: ${RESULTS_DATABASE_PASSWORD}
    volumes: [results:/var/lib/postgresql/data]

  redis:
    image: redis:7.2
    command: [redis-server, --requirepass, "${REDIS_PASSWORD}"]
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      <<: *timing
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  loopback:
    image: busybox:1.37
    command: [sleep, infinity]
    init: true
    restart: unless-stopped

  emulator:
    profiles: [emulator]
    build: {<<: *build, target: emulator}
    init: true
    entrypoint: [sh, /entrypoint.sh]
    command: [tpuflow, emulator, serve, --env-file, /shared/realm/emulator.env]
    network_mode: service:loopback
    environment: {REALM_FOLDER: /shared/realm, WANTED_REALM: emulator}
    volumes: [*entrypoint, *realm]
    healthcheck:
      <<: *timing
      test: [CMD-SHELL, set -a && . /shared/realm/emulator.env && tpuflow emulator state]

  migrate:
    <<: *airflow
    command: [airflow, db, migrate]
    restart: "no"
    environment: {<<: *environment, LOGNAME: migrate}
    depends_on:
      postgres: {condition: service_healthy}
      emulator: {condition: service_healthy, required: false}

  api-server:
    <<: *airflow
    command: [airflow, api-server]
    ports: ["127.0.0.1:${AIRFLOW_PORT:-8080}:8080"]
    environment:
      <<: *environment
      LOGNAME: api-server
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run docker/make-env.sh}
      AIRFLOW__API__HOST: 0.0.0.0
      AIRFLOW__API__PORT: "8080"
      AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
      AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /opt/airflow/passwords.json
    volumes: [*entrypoint, *realm, *logs, *artifacts, *credentials]
    healthcheck:
      <<: *timing
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://api-server:8080/api/v2/monitor/health")

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    environment: {<<: *environment, LOGNAME: scheduler}
    healthcheck:
      <<: *timing
      test: [CMD, airflow, jobs, check, --local, --job-type, SchedulerJob]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    environment: {<<: *environment, LOGNAME: dag-processor, TPUFLOW_PRELOAD: "true"}
    volumes: [*entrypoint, *realm, *logs, *dags, *include]
    healthcheck:
      <<: *timing
      test: [CMD, airflow, jobs, check, --local, --job-type, DagProcessorJob]

  worker-1:
    <<: *worker
    environment: {<<: *environment, LOGNAME: worker-1}

  worker-2:
    <<: *worker
    environment: {<<: *environment, LOGNAME: worker-2}

  triggerer-1:
    <<: *triggerer
    environment: {<<: *environment, LOGNAME: triggerer-1}

  triggerer-2:
    <<: *triggerer
    environment: {<<: *environment, LOGNAME: triggerer-2}

volumes:
  artifacts:
  logs:
  postgres:
  realm:
  results:
