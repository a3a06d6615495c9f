services:
  # This PostgreSQL offers TLS, as Debian's does, and psycopg takes it if it can.
  db: {decline_tls: true}
