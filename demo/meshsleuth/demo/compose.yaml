# A stock-trading stack. DEMO_FAULT and DEMO_LEAK plant bugs: see stack/bugs.py and stack/leaks.py.
x-service: &service
  build:
    context: .
    args:
      PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.13-slim}
  environment: &environment
    DEMO_FAULT: ${DEMO_FAULT:-none}
    DEMO_LEAK: ${DEMO_LEAK:-none}

services:
  web:
    <<: *service
    command: web
    # It starts last, so that the others listen by the time its port does.
    depends_on: [auth, trading, market, exchange, orders, quotes, compliance, accounts, config]
    ports: ["127.0.0.1:${DEMO_PORT:-8080}:8000"]
  auth: {<<: *service, command: auth}
  trading: {<<: *service, command: trading}
  market: {<<: *service, command: market}
  exchange: {<<: *service, command: exchange}
  orders:
    <<: *service
    command: orders
    environment:
      <<: *environment
      DEMO_DATABASE_URL: postgresql://postgres:demo@db/postgres
    depends_on:
      db: {condition: service_healthy}
  quotes: {<<: *service, command: quotes}
  compliance: {<<: *service, command: compliance}
  accounts: {<<: *service, command: accounts}
  config: {<<: *service, command: config}
  db:
    image: ${POSTGRES_IMAGE:-postgres:17-alpine}
    environment: {POSTGRES_PASSWORD: demo}
    # Accounts live in memory, so their orders should not outlive them in a volume.
    tmpfs: [/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, since the server that prepares a new database listens only on its Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 30
