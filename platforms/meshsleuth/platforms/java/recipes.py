"""What goes into an augmented base: the agent's jar, and the instructions that install it."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

from meshsleuth.common.errors import UserError
from meshsleuth.common.files.dockerfiles import split_instructions
from meshsleuth.common.files.text_files import read_text
from meshsleuth.platforms.java.references import Reference

SHIPPED_JAR = Path(__file__).with_name("agent.jar")
AGENT_PATH = "/meshsleuth/agent.jar"
AGENT_OPTION = f"-javaagent:{AGENT_PATH}"
OPTION_VARIABLES = ("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS")
"""A later value replaces the image's. With the agent in both, the user may set either."""
_MAX_RECIPE_BYTES = 2**20

# No RUN, so that it needs no shell, no package manager and no change of user.
_DEFAULT = f"COPY agent.jar {AGENT_PATH}\nENV " + " ".join(
    f'{name}="${{{name}:+${name} }}{AGENT_OPTION}"' for name in OPTION_VARIABLES
)


@dataclass(frozen=True)
class Recipe:
    instructions: str = _DEFAULT
    file: Path | None = None


def find_recipe(base: Reference, folder: Path | None) -> Recipe:
    if folder is None:
        return Recipe()
    if not folder.is_dir():
        raise UserError(f"--recipes: {folder} is not a folder. Check the path.")
    by_tag = [f"{base.repository}/{base.tag}"] if base.tag else []
    for name in (*by_tag, base.repository):
        if (file := folder / f"{name}.recipe").is_file():
            return _read_recipe(file)
    return Recipe()


def _read_recipe(file: Path) -> Recipe:
    text = read_text(file, _MAX_RECIPE_BYTES)
    for instruction in split_instructions(text):
        if instruction.keyword == "FROM":
            raise UserError(
                f"{file}, line {instruction.number}: a recipe holds only what follows FROM. "
                "Remove that line."
            )
    return Recipe(text, file)


def read_agent(jar: Path | None) -> bytes:
    """A JVM refuses to start with a jar that is no agent, so catch that here."""
    jar = jar or SHIPPED_JAR
    try:
        content = jar.read_bytes()
        with zipfile.ZipFile(io.BytesIO(content)) as opened:
            is_agent = b"premain-class:" in opened.read("META-INF/MANIFEST.MF").lower()
    except OSError as error:
        raise UserError(f"--agent: cannot read {jar}: {error.strerror}. Check the path.") from None
    except (zipfile.BadZipFile, KeyError):
        is_agent = False
    if not is_agent:
        raise UserError(f"--agent: {jar} is not a jar with a Premain-Class. Give a Java agent.")
    return content
