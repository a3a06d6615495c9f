"""Generated requests, and their answers checked against the API's own description."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.harness import TOKEN, fetch
from tests.support.servers import planned

pytestmark = pytest.mark.slow

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]


def test_every_answer_fits_the_openapi_document(fresh_chain, tmp_path):
    mesh = fresh_chain.mesh
    for status in (200, 500):
        fetch(fresh_chain.door, headers=planned(calls=[{"to": "quotes", "status": status}]))
    mesh.totals_reach(passed=1, failed=1)

    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{mesh.url}/openapi.json"),
            *(f"--checks={','.join(CHECKS)}", f"--header=Authorization: Bearer {TOKEN}"),
            *("--phases=fuzzing", "--max-examples=12", "--seed=1", "--generation-database=none"),
            "--suppress-health-check=all",
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout[-8000:]
