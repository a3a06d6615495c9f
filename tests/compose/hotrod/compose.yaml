# Jaeger's HotROD. Its services look for each other on one host, so socat forwards those ports.
x-service: &service
  image: meshsleuth-ci-servers
  stop_signal: SIGKILL
  logging: {driver: none}

services:
  frontend:
    <<: *service
    command: >-
      sh -c 'socat TCP-LISTEN:8081,bind=127.0.0.1,fork,nodelay TCP:customer:8081,nodelay &
      socat TCP-LISTEN:8082,bind=127.0.0.1,fork,nodelay TCP:driver:8082,nodelay &
      socat TCP-LISTEN:8083,bind=127.0.0.1,fork,nodelay,backlog=64 TCP:route:8083,nodelay &
      exec hotrod frontend'
    ports: ["127.0.0.1:${PORT}:8080"]
    depends_on: [customer, driver, route]
  customer: {<<: *service, command: hotrod customer}
  driver: {<<: *service, command: hotrod driver}
  route: {<<: *service, command: hotrod route}
