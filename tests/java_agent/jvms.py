"""The JDKs of .ci/install-jdks, and the sample service on them."""

import shutil
import subprocess
from pathlib import Path

from tests.support.harness import eventually, free_port, listens, missing

ROOT = Path(__file__).parents[2]
AGENT = ROOT / "platforms/meshsleuth/platforms/java/agent.jar"
RELEASES = (8, 17, 21, 25)
H2, HSQLDB = Path("/usr/share/java/h2.jar"), Path("/usr/share/java/hsqldb1.8.0.jar")


def program(release, name):
    path = ROOT / f".tools/jdk{release}/bin/{name}"
    if not (path.exists() and H2.exists()):
        missing(f"JDK {release} or H2 is not installed: run .ci/install-jdks")
    return path


def compile_shop(release, folder):
    source = Path(__file__).parent / "shop/Shop.java"
    Path(folder).mkdir(parents=True, exist_ok=True)
    subprocess.run([program(release, "javac"), "-d", folder, source], check=True)
    shutil.copy(H2, Path(folder) / "h2.jar")


def start_shop(mesh, release, agent=True, env=None):
    """Return its port and its process id."""
    folder, port = mesh.folder / f"shop{release}", free_port()
    compile_shop(release, folder)
    options = [f"-javaagent:{AGENT}"] if agent else []
    command = [
        program(release, "java"),
        *options,
        "-cp",
        f"{folder}:{HSQLDB if release == 8 else H2}",
        "Shop",
        port,
    ]
    process = mesh.spawn(f"jvm{release}", command, env)
    eventually(lambda: listens(port))
    return port, process.pid
