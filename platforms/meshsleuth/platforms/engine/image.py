"""Our one image, built on first use from the installed package."""

import hashlib
import io
import os
import tarfile
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from docker import APIClient
from docker.errors import APIError, NotFound
from docker.utils.build import PatternMatcher

import meshsleuth
from meshsleuth.common.errors import UserError

BASE_VARIABLE, IMAGE_VARIABLE = "MESHSLEUTH_BASE_IMAGE", "MESHSLEUTH_IMAGE"
_RECIPE = ("Dockerfile", "requirements/image.txt")


class BuildError(Exception):
    """What the engine said, with the last lines of the build."""


def archive(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o644
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def build(
    api: APIClient,
    files: Mapping[str, bytes],
    on_step: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> str:
    """Build an image from these files, and return its id."""
    context = io.BytesIO(archive(files))
    last_lines: deque[str] = deque(maxlen=12)
    built, problem = "", None
    try:
        for message in api.build(
            fileobj=context, custom_context=True, forcerm=True, rm=True, decode=True, **options
        ):
            built = message.get("aux", {}).get("ID", built)
            problem = message.get("error", problem)
            if line := message.get("stream", "").strip():
                last_lines.append(f"  {line[:200]}")
                if line.startswith("Step "):
                    on_step(line[:78])
    except APIError as error:
        problem = str(error.explanation)
    if problem or not built:
        raise BuildError("\n".join([problem or "the engine named no image", *last_lines]))
    return built


def _build_context() -> dict[str, bytes]:
    shipped = Path(__file__).parents[1] / "recipe"
    # A wheel carries the recipe. An editable install finds it in the checkout.
    recipe = shipped if shipped.exists() else Path(__file__).parents[4]
    files = {name: (recipe / name).read_bytes() for name in _RECIPE}
    lines = (recipe / ".dockerignore").read_text().splitlines()
    ignored = PatternMatcher([line for line in lines if not line.startswith("#")])
    for portion in map(Path, meshsleuth.__path__):
        for path in (*portion.rglob("*.py"), *portion.glob("diagnoser/dashboard/**/*.*")):
            module = path.relative_to(portion)
            name_in_checkout = f"{module.parts[0]}/meshsleuth/{module.as_posix()}"
            if not ignored.matches(name_in_checkout):  # type: ignore[arg-type]
                files[name_in_checkout] = path.read_bytes()
    return dict(sorted(files.items()))


def image_name() -> str:
    """The tag is a hash of all that goes in, so a new version never runs an old image."""
    if ready := os.environ.get(IMAGE_VARIABLE):
        return ready
    inputs = archive(_build_context()) + os.environ.get(BASE_VARIABLE, "").encode()
    return f"meshsleuth:{hashlib.sha256(inputs).hexdigest()[:12]}"


def has_image(api: APIClient, name: str) -> bool:
    try:
        api.inspect_image(name)
    except NotFound:
        return False
    return True


def ensure_image(api: APIClient, report: Callable[[str], None]) -> str:
    name = image_name()
    if has_image(api, name):
        return name
    if os.environ.get(IMAGE_VARIABLE):
        raise UserError(f"{IMAGE_VARIABLE}: there is no image {name}. Pull it, or unset that.")
    base = os.environ.get(BASE_VARIABLE)
    report(f"Building the image {name}. This happens once.")
    try:
        arguments = {BASE_VARIABLE: base} if base else {}
        build(api, _build_context(), report, tag=name, buildargs=arguments)
    except BuildError as error:
        raise UserError(
            f"Cannot build the image: {error}\n"
            f"The build needs its base image and PyPI. Set {BASE_VARIABLE} to another base, "
            f"or {IMAGE_VARIABLE} to a ready image."
        ) from None
    return name
