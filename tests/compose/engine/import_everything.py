"""Runs in our image: import all that its roles can, and list what had no bytecode."""

import ast
import importlib
import pkgutil
import re
import sys
from pathlib import Path

ROOT = Path("/opt/meshsleuth")
# The diagnoser puts these names together as it runs.
EXPORTERS = [
    f"opentelemetry.exporter.otlp.proto.{transport}.{signal}_exporter"
    for transport in ("grpc", "http")
    for signal in ("trace", "metric")
]


def run_imports(node):
    """Also those inside functions, but not those that this Python would never reach."""
    children = ast.iter_child_nodes(node)
    if isinstance(node, ast.Import | ast.ImportFrom):
        exec(ast.unparse(node), {})
    elif isinstance(node, ast.Constant) and re.fullmatch(
        r"meshsleuth.diagnoser[\w.]+:\w+", str(node.value)
    ):
        pkgutil.resolve_name(node.value)  # An analysis, which runs in a process of its own.
    elif isinstance(node, ast.If) and "import " in ast.unparse(node):
        condition = ast.unparse(node.test)
        if condition.startswith(("TYPE_CHECKING", "sys.version_info")):
            is_met = eval(condition, {"TYPE_CHECKING": False, "sys": sys})
            children = node.body if is_met else node.orelse
    for child in children:
        run_imports(child)


def specs():
    return filter(None, [getattr(module, "__spec__", None) for module in sys.modules.values()])


# Most of a platform is for the user's machine, so a module there counts only if a role imports it.
PLATFORMS = [ROOT / "meshsleuth" / name for name in ("compose", "kubernetes", "platforms")]
waiting = set(ROOT.rglob("*.py")) - {path for one in PLATFORMS for path in one.rglob("*.py")}
waiting |= set(ROOT.glob("meshsleuth/*/attacher/*.py")) | set(
    ROOT.glob("meshsleuth/*/controller/*.py")
)
done = set()
while waiting:
    for path in waiting:
        run_imports(ast.parse(path.read_bytes()))
    done |= waiting
    files = {Path(spec.origin) for spec in specs() if spec.has_location}
    waiting = {path for path in files - done if path.is_relative_to(ROOT)}
for name in EXPORTERS:
    importlib.import_module(name)
for spec in specs():
    if spec.cached and not Path(spec.cached).exists():
        print(spec.name)
