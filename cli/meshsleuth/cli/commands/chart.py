"""`meshsleuth chart`."""

from pathlib import Path
from typing import Annotated

import typer

from meshsleuth.cli.output import terminal


def chart(
    folder: Annotated[Path, typer.Argument(help="A new folder, or that of an earlier chart.")],
) -> None:
    """Write a Helm chart with the objects that `attach --namespace` makes.

    Example: meshsleuth chart charts/meshsleuth
    """
    from meshsleuth.kubernetes.objects.chart import write_chart

    write_chart(folder)
    terminal.print_result(
        f"Install it with `helm install meshsleuth {folder} --namespace NAMESPACE "
        "--set image=IMAGE`."
    )
