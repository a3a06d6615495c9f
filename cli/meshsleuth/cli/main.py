"""The `meshsleuth` command."""

from meshsleuth.cli.application import application, run
from meshsleuth.cli.commands import (
    advise,
    aging,
    attach,
    augment,
    campaign,
    chart,
    check,
    compare,
    demo,
    diagnose,
    doctor,
    errors,
    explore,
    faults,
    impact,
    load,
    mcp,
    points,
    rank,
    record,
    servers,
    show,
    status,
    up,
)
from meshsleuth.cli.commands.open import open_dashboard

app = application(
    "Find the service that is to blame. To see how, run: meshsleuth demo",
    demo.demo,
    up.up,
    up.down,
    attach.attach,
    attach.detach,
    load.load,
    rank.rank,
    errors.errors,
    show.show,
    diagnose.diagnose,
    status.status,
    faults.inject,
    faults.faults,
    explore.explore,
    points.points,
    impact.impact,
    record.record,
    compare.compare,
    aging.aging,
    mcp.mcp,
    advise.advise,
    augment.augment,
    doctor.doctor,
    doctor.image,
    chart.chart,
    servers.sidecar,
    servers.diagnoser,
    servers.intake,
    servers.token,
)
app.command(context_settings=check.SETTINGS)(check.check)
app.command("open")(open_dashboard)
app.add_typer(campaign.app, name="campaign")


def main() -> None:
    run(app)
