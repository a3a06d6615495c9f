"""Read a file or a folder, each file with the reader of its format."""

import re
from pathlib import Path

from meshsleuth.common.errors import UserError
from meshsleuth.injectors.advisor import compose_files, files
from meshsleuth.injectors.advisor.ansible.playbooks import Playbooks, is_playbook
from meshsleuth.injectors.advisor.ansible.tasks import is_task_list
from meshsleuth.injectors.advisor.dockerfiles import Build, read_dockerfile
from meshsleuth.injectors.advisor.findings import Findings, Place, UnreadableError
from meshsleuth.injectors.advisor.kubernetes import is_manifest, read_manifest
from meshsleuth.injectors.advisor.located_yaml import Value, YamlFiles, text_at

_FROM = re.compile(r"^[ \t]*FROM\s", re.IGNORECASE | re.MULTILINE)


def survey(path: Path) -> Findings:
    whole = files.normal(path.absolute())
    if files.is_folder(whole):
        findings = Findings(whole)
        paths = files.search(findings)
    elif files.is_file(whole):
        findings = Findings(whole.parent)
        paths = [whole]
    else:
        raise UserError(f"{path}: there is no such file or folder. Check the path.")
    scripts = [*paths, findings.root / "locustfile.py"]
    findings.locustfile = next(filter(_is_locustfile, scripts), None)
    try:
        _Survey(findings).read([path for path in paths if not _is_locustfile(path)])
    except RecursionError:
        # Each may be within its own limit, and all together still too deep.
        raise UserError(
            f"{path}: includes, blocks and variables are nested too deeply. Flatten them."
        ) from None
    if not findings.read:
        raise UserError(_nothing_readable(path, findings))
    return findings


class _Survey:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._yaml = YamlFiles(findings)
        self._playbooks = Playbooks(findings, self._yaml)
        self._task_files: list[Path] = []
        self._builds: list[Build] = []
        self._included: dict[Path, dict[str, str]] = {}

    def read(self, paths: list[Path]) -> None:
        pending = [(path, files.syntax_of(path) or _guess_syntax(path)) for path in paths]
        seen = set(paths)
        for path, syntax in pending:
            if syntax == "terraform":
                # Its parser is slow to import, and most folders have no use for it.
                from meshsleuth.injectors.advisor.terraform import read_terraform

                read_terraform(path, self._findings)
            elif syntax == "yaml":
                for included in self._read_yaml(path):
                    if included not in seen and files.is_file(included):
                        seen.add(included)
                        pending.append((included, "yaml"))
        # After the compose files, which may give them arguments.
        self._read_dockerfiles([path for path, syntax in pending if syntax == "dockerfile"])
        # Last, since a playbook may give them variables. A role's main file gives them too.
        for path in sorted(self._task_files, key=lambda path: path.stem != "main"):
            if self._findings.name_of(path) not in self._findings.read:
                self._playbooks.read_loose_tasks(path)

    def _read_dockerfiles(self, found: list[Path]) -> None:
        built = {build.dockerfile for build in self._builds}
        builds = [*self._builds, *(Build(path, {}) for path in found if path not in built)]
        # Services often share one build.
        distinct = {(one.dockerfile, *sorted(one.arguments.items())): one for one in builds}
        for build in distinct.values():
            if files.is_file(build.dockerfile):
                read_dockerfile(build, self._findings)

    def _read_compose(self, path: Path, document: Value) -> list[Path]:
        variables = self._included.get(path)
        if variables is None:
            variables = compose_files.project_variables(path.parent, self._findings)
        compose = compose_files.ComposeFile(path, variables, self._yaml, self._findings)
        compose.read(document)
        self._builds += compose.builds
        self._included |= compose.included
        return list(compose.included)

    def _read_yaml(self, path: Path) -> list[Path]:
        """Return the compose files that this one includes."""
        included: list[Path] = []
        for document in self._yaml.documents(path):
            if is_playbook(document):
                # An import, or an earlier document, has read the whole file.
                if self._findings.name_of(path) not in self._findings.read:
                    self._playbooks.read_playbook(path)
            elif is_manifest(document):
                read_manifest(document, self._findings)
            elif compose_files.is_compose(path, document):
                included += self._read_compose(path, document)
            elif path.name == "Chart.yaml" and (chart := text_at(document, "name")):
                self._findings.add("formats", "helm", chart.place)
            else:
                if is_task_list(document):
                    self._task_files.append(path)
                continue
            self._findings.read.add(self._findings.name_of(path))
        return included


def _is_locustfile(path: Path) -> bool:
    return path.name == "locustfile.py" and files.is_file(path)


def _guess_syntax(path: Path) -> files.Syntax:
    try:
        return "dockerfile" if _FROM.search(files.read_text(path)) else "yaml"
    except UnreadableError:
        return "yaml"


def _nothing_readable(path: Path, findings: Findings) -> str:
    if not findings.skipped:
        return (
            f"{path}: found no Ansible, compose, Dockerfile, Kubernetes or Terraform content. "
            "Name such a file, or a folder that holds some."
        )
    place, reason = next(iter(findings.skipped))
    if files.is_folder(path):
        return f"{path}: no file could be read. The first problem is {place}: {reason}"
    return f"{Place(str(path), place.line)}: {reason}"
