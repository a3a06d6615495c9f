"""Facts about hosts: from what Ansible wrote earlier, or gathered now."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from meshsleuth.common.errors import UserError
from meshsleuth.injectors.advisor.files import is_folder, read_text
from meshsleuth.injectors.advisor.findings import Findings, Place, UnreadableError

MAX_FACTS_BYTES = 20 * 2**20
GATHER_TIMEOUT_S = 300

_REPORT = re.compile(r"^(?:(?P<host>\S+) \| [A-Z]+!?(?: =>|:) |[ \t]*)(?=\{)", re.MULTILINE)
_PLAIN_HOSTS = re.compile(r"[\w*][\w.*,: -]*")
_NARROWED_HOSTS = re.compile(r"[\w*][\w.*,: !&\[\]-]*")
_OUTPUT_SETTINGS = {
    "ANSIBLE_NOCOLOR": "1",
    "ANSIBLE_FORCE_COLOR": "0",
    "ANSIBLE_LOAD_CALLBACK_PLUGINS": "0",
    "ANSIBLE_CALLBACK_RESULT_FORMAT": "json",
}


class _Report(NamedTuple):
    host: str | None
    start: int
    body: dict[str, Any]

    def facts(self) -> Iterator[tuple[str, str]]:
        """Each fact that is one string: its key as written, and its clue."""
        facts = self.body.get("ansible_facts", self.body)
        if isinstance(facts, dict) and any(key.startswith("ansible_") for key in self.body):
            for key, value in facts.items():
                if isinstance(value, str):
                    yield key, f"{key.removeprefix('ansible_')}={value}"


def read_facts(path: Path, findings: Findings) -> None:
    found = False
    for file in sorted(path.glob("[!.]*")) if is_folder(path) else [path]:
        try:
            content = read_text(file, MAX_FACTS_BYTES)
            reports = list(_reports(content))
        except UnreadableError as error:
            raise UserError(f"--facts: {Place(str(file), error.line)}: {error}") from None
        line, counted = 1, 0
        for report in reports:
            line, counted = line + content.count("\n", counted, report.start), report.start
            for key, clue in report.facts():
                below = content.count("\n", counted, content.find(f'"{key}', counted) + 1)
                findings.add("facts", clue, Place(findings.name_of(file), line + below))
                found = True
    if not found:
        raise UserError(
            f"--facts: {path} holds no facts. Write them with: ansible all -m setup > facts.txt"
        )


def gather_facts(inventory: Path | None, findings: Findings) -> None:
    """Ask the hosts that the playbooks name, or all when there is no playbook."""
    if importlib.util.find_spec("ansible") is None:
        raise UserError(
            "--gather-facts needs Ansible. "
            "In meshsleuth's folder, run: uv tool install '.[ansible]'"
        )
    if inventory and not inventory.exists():
        raise UserError(f"--inventory: there is no {inventory}. Check the path.")
    found, complaint = False, "no host matches the playbooks' 'hosts'"
    for pattern in _patterns(findings.host_patterns or {"all"}):
        result = _run_setup(pattern, inventory)
        if result.returncode and result.stderr.strip():
            complaint = result.stderr.strip().splitlines()[-1]
        for report in _reports(result.stdout):
            place = Place(f"facts of {report.host}")
            if "ansible_facts" not in report.body or report.body.get("failed"):
                complaint = f"{report.host}: {report.body.get('msg')}"
                findings.skip(place, f"{report.body.get('msg')}"[:300])
                continue
            for _, clue in report.facts():
                findings.add("facts", clue, place)
                found = True
    if not found:
        cause = " ".join(complaint.split())[:300].rstrip(".")
        raise UserError(f"--gather-facts: no facts came ({cause}). Check --inventory.")


def _patterns(written: set[str]) -> list[str]:
    """Join what can be joined. An exclusion in one play must not reach the others."""
    plain = sorted(filter(_PLAIN_HOSTS.fullmatch, written))
    narrowed = sorted(filter(_NARROWED_HOSTS.fullmatch, written.difference(plain)))
    joined = ",".join(re.sub(r"[:\s]+", ",", pattern) for pattern in plain)
    return [joined, *narrowed] if joined else narrowed


def _run_setup(pattern: str, inventory: Path | None) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "ansible.cli.adhoc", pattern, "-m", "ansible.builtin.setup"]
    command += ["-a", "gather_subset=!all,virtual,hardware"]
    if inventory:
        command += ["-i", str(inventory.absolute())]
    # Ansible takes its settings and plug-ins from the folder that it starts in.
    with tempfile.TemporaryDirectory() as empty:
        try:
            return subprocess.run(
                command,
                cwd=empty,
                env=os.environ | _OUTPUT_SETTINGS,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=GATHER_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise UserError(
                f"--gather-facts: Ansible took over {GATHER_TIMEOUT_S} s. "
                "Run 'ansible all -m setup' yourself, and pass its output as --facts."
            ) from None


def _reports(content: str) -> Iterator[_Report]:
    position = 0
    while heading := _REPORT.search(content, position):
        try:
            body, position = json.JSONDecoder().raw_decode(content, heading.end())
            # Since ansible-core 2.19, the cache holds its JSON inside a string.
            if isinstance(payload := body.get("__payload__"), str):
                body = {"ansible_facts": json.loads(payload, object_hook=_untagged)}
        except (ValueError, RecursionError) as error:
            reason = "not valid JSON. Save Ansible's output whole and unchanged."
            raise UnreadableError(reason, getattr(error, "lineno", 0)) from None
        yield _Report(heading["host"], heading.end(), body)


def _untagged(value: dict[str, Any]) -> Any:
    return value.get("value") if "__ansible_type" in value else value
