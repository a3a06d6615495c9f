services:
  mailer: {skip: true}
checks:
  - {service: api, operation: GET /odd, python: "checks.py:never"}
