"""Find the files worth reading, and read them within limits."""

import os
import re
from pathlib import Path
from typing import Literal

from meshsleuth.common.errors import UserError
from meshsleuth.common.files import text_files
from meshsleuth.injectors.advisor.findings import Findings, Place, UnreadableError

type Syntax = Literal["yaml", "dockerfile", "terraform"]

MAX_FILE_BYTES = 2**20
MAX_FILES = 5_000
MAX_TOTAL_BYTES = 20 * 2**20
HELM_ADVICE = (
    "Helm's templates are not read. Render them with 'helm template', and name the result."
)

_FOREIGN_FOLDERS = {
    *(".git", ".hg", ".svn", ".cache", ".terraform", ".terragrunt-cache", ".tox", ".nox"),
    *(".venv", "venv", "site-packages", "__pycache__", "node_modules", "vendor"),
    "ansible_collections",
}
_SUFFIXES: dict[str, Syntax] = {
    ".yml": "yaml",
    ".yaml": "yaml",
    ".tf": "terraform",
    ".tofu": "terraform",
}
_DOCKERFILE = re.compile(r"(.*[._-])?(docker|container)file([._-].*)?")
_ABOUT_DOCKERFILES = {".dockerignore", ".go", ".js", ".json", ".md", ".py", ".rs", ".sh", ".ts"}


def syntax_of(path: Path) -> Syntax | None:
    suffix = path.suffix.lower()
    if _DOCKERFILE.fullmatch(path.name.lower()) and suffix not in _ABOUT_DOCKERFILES:
        return _SUFFIXES.get(suffix, "dockerfile")
    return _SUFFIXES.get(suffix)


def search(findings: Findings) -> list[Path]:
    """List the root's files, shallow ones first. Links to folders are not followed."""

    def skip_folder(error: OSError) -> None:
        place = Place(findings.name_of(Path(error.filename)))
        findings.skip(place, f"{error.strerror}. Check the folder's permissions.")

    found: list[Path] = []
    total_bytes = 0
    for folder, subfolders, names in findings.root.walk(on_error=skip_folder):
        subfolders[:] = [name for name in subfolders if not _is_foreign(folder / name)]
        if "Chart.yaml" in names and "templates" in subfolders:
            subfolders.remove("templates")
            findings.skip(Place(findings.name_of(folder / "templates")), HELM_ADVICE)
        wanted = [path for name in names if _is_wanted(path := folder / name)]
        found += wanted
        # A file that is too large is skipped unread, so it costs nothing.
        sizes = (path.stat().st_size for path in wanted)
        total_bytes += sum(size for size in sizes if size <= MAX_FILE_BYTES)
        if len(found) > MAX_FILES or total_bytes > MAX_TOTAL_BYTES:
            raise UserError(
                f"{findings.root}: it holds over {MAX_FILES:,} files or "
                f"{MAX_TOTAL_BYTES >> 20} MiB to read. Name a subfolder."
            )
    return sorted(found, key=lambda path: (len(path.parts), path))


def normal(path: Path) -> Path:
    """Without '..', so that one file has one name."""
    return Path(os.path.normpath(path))


def is_file(path: Path) -> bool:
    # Unlike Path.is_file in Python 3.12, this raises for no name that a file can hold.
    return os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        return text_files.read_text(path, max_bytes, ascii_only=True)
    except text_files.NotTextError as error:
        raise UnreadableError(error.cause) from None


def _is_foreign(folder: Path) -> bool:
    return folder.name in _FOREIGN_FOLDERS or is_file(folder / "pyvenv.cfg")


def _is_wanted(path: Path) -> bool:
    return bool(syntax_of(path) or path.name == "locustfile.py") and is_file(path)
