# A shop: nginx, Django on gunicorn, PostgreSQL, Redis, RabbitMQ, Celery and a price service.
# ../make-image makes the image.
x-service: &service
  image: meshsleuth-ci-stacks
  dns: [127.0.0.1] # Only the stack's own names resolve.

x-python: &python
  <<: *service
  user: www-data
  working_dir: /app
  volumes: ["./app:/app:ro"]

x-django: &django
  <<: *python
  environment: {DJANGO_SETTINGS_MODULE: shop.settings, QUERY_LOG: "${QUERY_LOG:-}"}
  depends_on:
    seed: {condition: service_completed_successfully}
    rabbitmq: {condition: service_healthy}
    redis: {condition: service_started}
    prices: {condition: service_started}

x-startup-check: &startup-check {interval: 2s, timeout: 5s, retries: 90}

services:
  nginx:
    <<: *service
    command: [nginx, -c, /nginx.conf]
    volumes: ["./nginx.conf:/nginx.conf:ro"]
    ports: ["127.0.0.1:${PORT:-8080}:80"]
    depends_on: [web]

  web:
    <<: *django
    command: python -m gunicorn shop.wsgi --bind 0.0.0.0:8000 --workers 4 --preload --no-control-socket
    mem_limit: 400m
    memswap_limit: 400m

  worker:
    <<: *django
    command: python -m celery --app shop.tasks worker --concurrency 2

  prices:
    <<: *python
    command: python prices.py
    environment: {PRICE_FORMAT: "${PRICE_FORMAT:-usual}"}
    stop_signal: SIGINT
    deploy: {replicas: 3}

  seed:
    <<: *django
    command: python -m shop.seed
    depends_on:
      db: {condition: service_healthy}

  db:
    <<: *service
    user: postgres
    command: [sh, /start.sh]
    volumes: ["./postgres.sh:/start.sh:ro"]
    init: true
    stop_signal: SIGINT
    healthcheck: {<<: *startup-check, test: [CMD, test, -S, /tmp/.s.PGSQL.5432]}

  redis:
    <<: *service
    user: redis
    command: [redis-server, --protected-mode, "no", --save, ""]

  rabbitmq:
    <<: *service
    user: rabbitmq
    hostname: rabbitmq
    command: [/usr/lib/rabbitmq/bin/rabbitmq-server]
    environment:
      HOME: /var/lib/rabbitmq
      RABBITMQ_LOGS: "-"
      # Lets `guest` in from other containers. Without the rest, an idle Erlang spins.
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: -rabbit loopback_users [] +sbwt none +sbwtdcpu none +sbwtdio none
    # 1628 is port 5672. RabbitMQ's own check starts a second Erlang each time.
    healthcheck: {<<: *startup-check, test: [CMD, grep, -qs, ":1628 ", /proc/net/tcp, /proc/net/tcp6]}
