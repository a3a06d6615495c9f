set -eu
export PGDATA=/var/lib/postgresql/shop
if [ ! -d "$PGDATA" ]; then
  initdb --no-sync --auth-local=trust --auth-host=scram-sha-256 >/dev/null
  echo 'host shop shop all scram-sha-256' >>"$PGDATA/pg_hba.conf"
  openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=db \
    -keyout "$PGDATA/server.key" -out "$PGDATA/server.crt" 2>/dev/null
  postgres --single postgres >/dev/null <<SQL
CREATE USER shop PASSWORD 'shop'
CREATE DATABASE shop OWNER shop
SQL
fi
exec postgres -h '*' -k /tmp -c ssl=on -c max_connections=20 -c fsync=off
