"""Real MariaDB, MySQL, Redis, Valkey and php-fpm servers on loopback ports, and PHP as a client."""

import getpass
import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.harness import eventually, free_port, listens, require

_TOOLS = Path(__file__).parents[2] / ".tools"


@contextmanager
def _running(command, port, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet, **options) as server:
        try:
            eventually(lambda: listens(port))
            yield port
        finally:
            server.terminate()


def mysql_program(name):
    """Oracle's own. Debian gives these names to MariaDB's."""
    return require(str(_TOOLS / "mysql/bin" / name))


@contextmanager
def running_mariadb(*, oracle=False):
    """It offers TLS. The user `app` has the password `s3cret-pass`, and the database is `shop`."""
    port, program = free_port(), mysql_program("mysqld") if oracle else require("mariadbd")
    with tempfile.TemporaryDirectory() as folder:
        options = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        options += ["--innodb-flush-log-at-trx-commit=0", "--skip-log-bin"]
        key = "req -x509 -nodes -newkey rsa:2048 -subj /CN=db -keyout server.key -out server.crt"
        for command in (
            [program, *options, "--initialize-insecure"]
            if oracle
            else [require("mariadb-install-db"), *options, "--skip-test-db"],
            [require("openssl"), *key.split()],
        ):
            subprocess.run(command, check=True, capture_output=True, cwd=folder)
        Path(folder, "init.sql").write_text(
            "CREATE DATABASE shop;\nCREATE USER app IDENTIFIED BY 's3cret-pass';\n"
            "GRANT ALL ON *.* TO app;\n"
        )
        options += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket"]
        options += [f"--init-file={folder}/init.sql", "--skip-name-resolve", "--local-infile"]
        options += [f"--ssl-key={folder}/server.key", f"--ssl-cert={folder}/server.crt"]
        with _running([program, *options, "--max-allowed-packet=64M", "--loose-mysqlx=0"], port):
            yield port


def running_cache(name, *options):
    """`name` is redis or valkey."""
    port, program = free_port(), f"{name}-server"
    server = require(program, str(_TOOLS / "valkey/bin" / program))
    return _running([server, "--port", port, "--bind", "127.0.0.1", "--save", "", *options], port)


def running_php_fpm(folder):
    port = free_port()
    (folder / "fpm.conf").write_text(
        f"[global]\nerror_log = {folder}/fpm.log\n[www]\nuser = {getpass.getuser()}\n"
        f"listen = 127.0.0.1:{port}\npm = static\npm.max_children = 3\n"
        "php_admin_flag[log_errors] = on\nphp_admin_value[output_buffering] = 0\n"
    )
    program = require("php-fpm", *map(str, Path("/usr/sbin").glob("php-fpm*")))
    return _running([program, "-F", "-R", "-y", folder / "fpm.conf"], port)


def php(code, *arguments):
    """Run the body of a function, and return what it returns."""
    script = f"echo json_encode((function () use ($argv) {{ {code} }})());"
    command = [require("php"), "-r", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)
