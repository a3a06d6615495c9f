# front calls api, and api calls the host that the path names. No lookup can leave these containers.
x-service: &service
  image: meshsleuth-ci-servers
  stop_signal: SIGKILL
  volumes: [".:/stack:ro"]
  command: python /stack/app.py
  # Docker's resolver passes on what it does not know to the DNS server in app.py, and to no
  # other. On an internal network, an engine with the fix for CVE-2024-29018 would pass on nothing.
  dns: [127.0.0.1]
  dns_search: [corp.test]

services:
  front:
    <<: *service
    environment: {CALLEE: api}
    ports: ["127.0.0.1:${PORT}:80"]
    depends_on: [api, stock]
  api: *service
  stock: *service
