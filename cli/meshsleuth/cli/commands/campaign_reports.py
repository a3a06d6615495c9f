"""`meshsleuth campaign list`, `show` and `report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meshsleuth.cli.options import Json
from meshsleuth.cli.output import terminal
from meshsleuth.common.errors import UserError

if TYPE_CHECKING:
    from meshsleuth.campaigns.reports import Format
    from meshsleuth.campaigns.reports.outline import Block
    from meshsleuth.campaigns.results import Campaign

CampaignId = Annotated[str, typer.Argument(metavar="ID", help="A campaign's id, or 'last'.")]
ReportFiles = Annotated[
    list[Path] | None,
    typer.Option("-o", "--output", help="Write a report, as .html, .md, .xml (JUnit) or .json."),
]


def campaigns(as_json: Json = False) -> None:
    """List this machine's campaigns, newest first.

    Example: meshsleuth campaign list
    """
    from meshsleuth.campaigns.storage.archive import all_campaigns

    terminal.print_items(
        all_campaigns(),
        ["id", "state", "verdict", "plan", "name"],
        "No campaign has run. `meshsleuth campaign init` writes a plan.",
        as_json,
    )


def show(
    campaign_id: CampaignId,
    as_json: Json = False,
) -> None:
    """Print a campaign's results, run by run.

    Example: meshsleuth campaign show last
    """
    from meshsleuth.campaigns.reports.outline import outline_of
    from meshsleuth.campaigns.storage.archive import read_campaign

    campaign = read_campaign(resolved(campaign_id))
    if as_json:
        terminal.print_json(campaign.model_dump(mode="json"))
    else:
        print_blocks(outline_of(campaign))


def report(
    campaign_id: CampaignId,
    out: ReportFiles,
    as_json: Json = False,
) -> None:
    """Write a campaign's report.

    Example: meshsleuth campaign report last -o report.html -o junit.xml
    """
    from meshsleuth.campaigns.storage.archive import read_campaign

    write_reports(read_campaign(resolved(campaign_id)), formats_of(out))
    if as_json:
        terminal.print_json({"files": [str(path) for path in out or ()]})


def resolved(campaign_id: str) -> str:
    from meshsleuth.campaigns.storage.archive import all_campaigns

    newest = all_campaigns() if campaign_id == "last" else []
    return newest[0].id if newest else campaign_id


def formats_of(paths: Sequence[Path] | None) -> dict[Path, "Format"]:
    from meshsleuth.campaigns.reports import FORMATS

    by_suffix = {suffix: one for one in FORMATS.values() for suffix in one.suffixes}
    for path in paths or ():
        if path.suffix.lower() not in by_suffix:
            raise UserError(f"-o: the name of {path} should end in .html, .md, .xml or .json.")
        if not path.parent.is_dir():
            raise UserError(f"-o: there is no folder {path.parent}. Make it first.")
    return {path: by_suffix[path.suffix.lower()] for path in paths or ()}


def write_reports(campaign: "Campaign", formats: dict[Path, "Format"]) -> None:
    for path, chosen in formats.items():
        terminal.write_file(path, chosen.render(campaign))
        terminal.print_progress(f"Wrote {path}.")


def print_blocks(blocks: Sequence["Block"]) -> None:
    from meshsleuth.campaigns.reports.outline import Heading, Table

    console = terminal.console()
    for block in blocks:
        if isinstance(block, Heading):
            console.line()
            console.print(terminal.text(block.text, "bold"))
        elif isinstance(block, Table):
            console.line()
            console.print(terminal.table(block.headings, block.rows))
            console.line()
        else:
            terminal.print_result(block)
