x-service: &service
  image: meshsleuth-ci-servers
  stop_signal: SIGKILL
  volumes: [".:/shop:ro"]

services:
  edge:
    <<: *service
    command: nginx -c /shop/nginx.conf
    ports: ["127.0.0.1:${PORT}:80"]
    depends_on: [api]
  api:
    <<: *service
    command: python /shop/api.py
    user: "1000"
    depends_on:
      db: {condition: service_healthy}
      cache: {condition: service_started}
  db:
    <<: *service
    user: postgres
    # Debian's rules ask a remote client for its password. Loopback is trusted, as in most images.
    command: >-
      sh -c 'printf "host all all 127.0.0.1/32 trust\nhost all all all scram-sha-256\n" > /tmp/hba
      && exec /usr/lib/postgresql/15/bin/postgres -c listen_addresses=* -c hba_file=/tmp/hba
      -c ssl=off -c config_file=/etc/postgresql/15/main/postgresql.conf'
    healthcheck:
      test: [CMD, psql, -h, 127.0.0.1, -c, "alter user postgres password 'secret'"]
      interval: 1s
      retries: 60
  cache:
    <<: *service
    command: redis-server --protected-mode no --save ""
    mem_limit: 60m
    memswap_limit: 60m
  greeter:
    <<: *service
    command: python /shop/greeter.py 0.0.0.0:50051
  mailer:
    <<: *service
    command: python -m http.server 25
  agent:
    <<: *service
    command: sleep infinity
    network_mode: host
