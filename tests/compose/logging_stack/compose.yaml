x-service: &service
  image: meshsleuth-ci-servers
  stop_signal: SIGKILL
  volumes: [".:/stack:ro"]
  dns: [127.0.0.1]

services:
  web:
    <<: *service
    command: python /stack/app.py
    environment: {RELEASE: "${RELEASE:-1}"}
    ports: ["127.0.0.1:${PORT}:80"]
    mem_limit: 64m
    memswap_limit: 64m
  idle: {<<: *service, command: sleep 600}
  job: {<<: *service, command: "true"}
  # With no network it has no sidecar.
  crasher: {<<: *service, command: python /stack/app.py crash, network_mode: none, dns: []}
  private: {<<: *service, command: python /stack/app.py crash}
