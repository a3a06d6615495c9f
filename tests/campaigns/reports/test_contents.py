import json
import re
from xml.etree import ElementTree

import pytest

from meshsleuth.campaigns.explore.verdicts import conclude
from meshsleuth.campaigns.gates.accepted import read_accepted
from meshsleuth.campaigns.reports import FORMATS, PICTURE
from meshsleuth.campaigns.reports.plots import Line, LinePlot
from meshsleuth.campaigns.reports.report import CallTree, Grid, Plots, Table, nested
from meshsleuth.campaigns.reports.units import Unit
from meshsleuth.cli.output.reports import formats_of, print_blocks
from meshsleuth.common.errors import UserError
from tests.campaigns.reports.samples import SAMPLES, START, effect, explore_result, fault_report
from tests.support.harness import eventually, fetch
from tests.support.servers import planned

NAMES = ["orders", "stock", "mail"]


def blocks_of(report, kind):
    return [block for block in nested(report.blocks) if isinstance(block, kind)]


def printed(report, capsys):
    print_blocks(report.blocks)
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(
    ("added_ms", "percentile", "shown"),
    [
        pytest.param((200, 210, 260), "p50 (also p95, p99)", "+200", id="every-request"),
        pytest.param((2, 0, 900), "p99 (also p50)", "+900", id="only-the-tail"),
    ],
)
def test_a_service_has_one_row_of_latency(added_ms, percentile, shown):
    rows = [
        effect("web", f"latency_p{p}_ms", 20, ms)
        for p, ms in zip((50, 95, 99), added_ms, strict=True)
    ]

    table = blocks_of(fault_report(rows), Table)[0]

    ((_, chosen, _, _, change, *_),) = table.rows
    assert (chosen, change) == (percentile, shown)


def test_impact_leads_with_failures_and_gives_each_unit_a_table(capsys):
    lines = printed(SAMPLES["impact"](NAMES), capsys)

    assert lines[0] == (
        "impact: Fault 1a2c changed 2 of 3 services. "
        "Failed calls of orders rose by 28 percentage points."
    )
    assert lines[lines.index("Failed calls (%)") + 2] == "orders 0 28 +28 +25.2 to +30.8 -20%"
    assert lines[lines.index("Resident memory (MiB)") + 2].startswith("stock 76.3 105 +28.6")
    assert lines[-1].startswith("5 metrics did not change")


@pytest.mark.parametrize("kind", ["aging", "compare"])
def test_a_terminal_folds_the_quiet_rows_that_a_file_keeps(kind, capsys):
    report = SAMPLES[kind](NAMES)

    shown = "\n".join(printed(report, capsys))

    assert "orders" in shown
    assert "mail" not in shown
    assert all("mail" in FORMATS[name].render(report) for name in ("html", "markdown"))


def test_the_grid_sets_endpoints_against_services_and_marks_findings():
    (grid,) = blocks_of(SAMPLES["explore"](NAMES), Grid)

    cells = grid.rows["web GET /orders/{id}"]
    assert grid.columns == ["orders", "stock", "mail"]
    assert [(cells[name].badge.text, cells[name].badge.tone) for name in NAMES] == [
        ("hard", "bad"),
        ("soft", "good"),
        ("hard", "warn"),
    ]


def test_advice_on_a_missing_result_names_the_stack():
    result = explore_result(NAMES).model_copy(update={"dependencies": []})

    conclude(result, read_accepted(None), " --namespace shop")

    assert "`meshsleuth status --namespace shop`" in result.summary


def test_an_incident_marks_its_onset_and_folds_a_loop():
    report = SAMPLES["rank"](NAMES)

    (plots,), (calls,) = blocks_of(report, Plots), blocks_of(report, CallTree)
    for plot in plots.items:
        marks = [(mark.name, mark.x - START.timestamp()) for mark in plot.marks]
        assert marks == [("onset", 70), ("deployed", 58)]
    assert [row.name.split()[0] for row in calls.rows] == ["web", "stock", "mail", "orders"]
    assert (calls.rows[1].badges[0].text, calls.rows[1].took) == ("50x", "90.0 ms")


def test_a_picture_has_times_and_units():
    picture = ElementTree.fromstring(PICTURE.render(SAMPLES["series"](NAMES)))

    words = {text.strip() for text in picture.itertext()}
    assert {"orders latency_p50_ms (ms)", "14:03:00", "time (UTC)"} <= words


@pytest.mark.parametrize(
    "values",
    [[], [None], [0], [5e7] * 3, [-3, None, 1e-9], [1e99, -1e99], [*[1] * 9999, 80, *[1] * 9999]],
    ids=["empty", "gap", "zero", "constant", "negative", "huge", "long"],
)
def test_a_line_stays_inside_its_plot_and_keeps_its_peak(values):
    line = Line("a", [*enumerate(values)], "bad")
    plot = LinePlot("a", Unit(), [line], "row", from_zero=False)

    places = [tuple(map(float, pair.split(","))) for pair in re.findall(r"[^M ]+", plot.path(line))]

    assert all(0 <= x <= 100 and 0 <= y <= 100 for x, y in places)
    assert len(places) < 700
    assert len({label for _, label in plot.y.ticks}) == len(plot.y.ticks) > 1
    peak = [100 - plot.y.place(v) for v in sorted(v for v in values if v is not None)[-1:]]
    assert sorted(y for _, y in places)[:1] == pytest.approx(peak, abs=0.01)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.svg", "should end in"), ("none/a.html", "no folder"), ("v1.json", "would overwrite")],
)
def test_a_bad_name_for_a_report_is_refused(tmp_path, name, cause):
    with pytest.raises(UserError, match=cause):
        formats_of([tmp_path / name], [tmp_path / "v1.json"])


def test_rank_saves_a_live_incident_as_one_page(fresh_chain, tmp_path):
    mesh, plan = fresh_chain.mesh, planned(calls=[{"to": "orders", "status": 500}])
    for _ in range(20):
        fetch(fresh_chain.door, headers=plan)
    eventually(lambda: mesh.get("ranking")["transactions"]["failed"] == 20)

    done = mesh.cli("rank", "--json", "-o", "a.html", "-o", "a.json", cwd=tmp_path)

    ranking, page = json.loads(done.stdout), (tmp_path / "a.html").read_text()
    assert json.loads((tmp_path / "a.json").read_text()) == ranking
    assert f"Transaction {ranking['ranking'][0]['examples'][0]} has 2 calls" in page
    assert all(words in page for words in ("Since", ">onset<", "the failure starts here"))
    assert "Drop one" in mesh.cli("rank", "--watch", "-o", "a.html", cwd=tmp_path).stderr
