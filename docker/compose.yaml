# PostgreSQL, Redis and the API, with a profile for each kind of worker. docs/operating.md has the steps.
name: tiletune

x-broker: &broker redis://:${REDIS_PASSWORD:?set it in docker/.env}@redis:6379/0

x-hardened: &hardened
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-worker: &worker
  <<: *hardened
  environment:
    TILETUNE_BROKER: *broker
    # The API must be up before this can be made. Without it, a worker stops and says so.
    TILETUNE_TOKEN: ${WORKER_TOKEN:-}
  depends_on:
    api: { condition: service_healthy }
  stop_grace_period: 30s # a worker drains for up to 25 s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tiletune
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: the server that sets up a new volume listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tiletune]
      interval: 5s
      start_period: 60s

  # It carries only wake-ups, so it keeps nothing.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in docker/.env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in docker/.env}
    ports: ["${BIND_ADDRESS:-127.0.0.1}:6379:6379"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

  api:
    <<: *hardened
    build: { context: .., dockerfile: docker/Dockerfile, target: api }
    command: [serve, --host, 0.0.0.0, --port, "8000", --no-workers]
    environment:
      TILETUNE_DATABASE: postgresql://tiletune:${POSTGRES_PASSWORD:?set it in docker/.env}@postgres:5432/tiletune
      TILETUNE_BROKER: *broker
    ports: ["${BIND_ADDRESS:-127.0.0.1}:8000:8000"]
    volumes: ["api:/data"]
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 5s
      start_period: 30s

  cuda:
    <<: *worker
    profiles: [cuda]
    build: { context: .., dockerfile: docker/Dockerfile, target: cuda }
    command: [worker, --server, "http://api:8000", --pool, cuda, --device, "0"]
    volumes: ["cuda:/data"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["${GPU:-0}"], capabilities: [gpu] }]

  rocm:
    <<: *worker
    profiles: [rocm]
    build: { context: .., dockerfile: docker/Dockerfile, target: rocm }
    command: [worker, --server, "http://api:8000", --pool, rocm, --device, "${GPU:-0}"]
    volumes: ["rocm:/data"]
    devices: [/dev/kfd, /dev/dri]
    group_add: ["${RENDER_GROUP:-video}"]

  vulkan:
    <<: *worker
    profiles: [vulkan]
    build: { context: .., dockerfile: docker/Dockerfile, target: vulkan }
    command: [worker, --server, "http://api:8000", --pool, vulkan, --device, "${GPU:-0}"]
    volumes: ["vulkan:/data"]
    devices: [/dev/dri]
    group_add: ["${RENDER_GROUP:-video}"]

  emulator:
    <<: *worker
    profiles: [emulator]
    build: { context: .., dockerfile: docker/Dockerfile, target: cuda }
    command: [worker, --server, "http://api:8000", --pool, cuda, --emulator]
    volumes: ["emulator:/data"]

volumes:
  postgres:
  api:
  cuda:
  rocm:
  vulkan:
  emulator:
