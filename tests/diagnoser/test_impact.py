import json
import xml.etree.ElementTree as ET

import numpy as np
import pytest

from meshsleuth.cli.spreadsheets import read_columns
from meshsleuth.contracts.errors import UserError
from meshsleuth.diagnoser.impact.analysis import analyse
from meshsleuth.diagnoser.impact.result import false_discovery_rates
from tests.harness import run_cli

TIMES = np.arange(240)
AFTER = TIMES >= 120


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=len(TIMES))


def impact_of(values, *controls):
    return analyse(list(values), 120, [list(control) for control in controls]).impact


@pytest.mark.parametrize(
    "quiet",
    [
        pytest.param(100 + noise(), id="flat"),
        pytest.param(100 + 0.5 * TIMES + noise(), id="trend"),
        pytest.param(100 + 30 * np.sin(TIMES / 35 * 2 * np.pi) + noise(), id="season"),
        pytest.param(100 + 900 * np.exp(-TIMES / 3) + noise(), id="warm-up"),
        pytest.param(100 + 500 * (TIMES % 37 == 20) + noise(), id="spikes"),
        pytest.param(np.where(TIMES % 5, 100 + noise(), np.nan), id="gaps"),
        pytest.param(np.full(240, 100.0), id="constant"),
    ],
)
def test_no_alarm_without_a_change_and_the_right_size_with_one(quiet):
    assert impact_of(quiet).verdict == "no_impact"
    changed = impact_of(quiet * np.where(AFTER, 1.25, 1))
    assert changed.verdict == "impact"
    assert changed.relative_interval[0] < 0.25 < changed.relative_interval[1]
    assert changed.relative_effect == pytest.approx(0.25, abs=0.03)


def test_the_interval_leaves_out_zero_just_when_p_is_below_five_percent():
    verdicts = set()
    for shift in np.linspace(-1.5, 1.5, 31):
        impact = impact_of(10 + noise(1) + shift * AFTER)
        verdicts.add(impact.verdict)
        for low, high in (impact.absolute_interval, impact.relative_interval):
            assert (low * high > 0) == (impact.p_value < 0.05) == (impact.verdict == "impact")
    assert verdicts == {"impact", "no_impact"}


def test_a_rise_from_below_zero_is_positive():
    impact = impact_of(np.where(AFTER, -50, -100) + noise())
    assert (impact.absolute_effect, impact.relative_effect) == pytest.approx((50, 0.5), rel=0.02)


def test_errors_that_go_from_none_to_some_have_only_an_absolute_effect():
    some = impact_of(0.1 * (AFTER & (TIMES % 10 == 0)))
    assert (some.verdict, some.relative_effect) == ("impact", None)
    assert impact_of(0.1 * (TIMES == 200)).verdict == "no_impact"
    assert impact_of(noise() + 5 * AFTER).relative_effect is None


def test_a_short_burst_is_found_and_placed():
    impact = impact_of(100 + noise() + 40 * ((TIMES >= 150) & (TIMES < 155)))
    assert (impact.verdict, impact.burst) == ("impact", (150, 154))


def test_a_control_explains_a_change_that_it_shares():
    load = 50 + 5 * noise(2) + 30 * AFTER
    assert impact_of(2 * load + noise()).verdict == "impact"
    assert impact_of(2 * load + noise(), load).verdict == "no_impact"


def test_false_discovery_rates():
    assert false_discovery_rates([0.04, 0.01, 0.03, 0.9]) == pytest.approx(
        [0.16 / 3, 0.04, 0.16 / 3, 0.9]
    )


def test_the_route_for_given_values(chain):
    def post(**body):
        return chain.mesh.api("/api/v1/impact", "POST", body)

    assert post(values=[1, None, *[1] * 20, *[3] * 20], start_index=22).json["relative_effect"] == 2
    assert "needs 10 values" in post(values=[1, 2, 3], start_index=2).json["notes"][0]
    assert "start_index" in post(values=[1], start_index=5).json["detail"]
    assert "controls[0]" in post(values=[1], start_index=0, controls=[[]]).json["detail"]


@pytest.mark.parametrize(
    "text",
    [
        "t,y\n0,1.5\n1,\n2,1200\n",
        "\ufeffLatency, 2030\r\n\r\nT;Y\r\n0;1,5\r\n1;\r\n;\r\n2;1.200\r\n",
        'time\tvalue\n2030-01-01\t1.5\n2030-01-02\tN/A\n2030-01-03\t"1,200"\n',
        "t,y\n-,-\n0,1.5\n1,\n2,1200\nExported today\n",
        "y\n1,5\n\n1200\n\n",
    ],
)
def test_a_csv_as_a_spreadsheet_saves_it(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    assert read_columns(tmp_path / "a.csv", None, [], None)[1] == [[1.5, None, 1200]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("t,y\n0,1\n1,oops\n", ":3: 'oops' is not a number"),
        ("t;y\n0;1,200\n", ":2: 1,200 could be thousands or decimals"),
        ("t,y\n0,1,5\n", ":2: more cells"),
        ("a,b\n1,2\n", "--column"),
        ("", "no row of numbers"),
    ],
)
def test_a_doubtful_csv_names_its_line(tmp_path, text, words):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(UserError, match=words):
        read_columns(tmp_path / "a.csv", None, [], None)


def test_the_command_reads_a_csv_and_plots_it(tmp_path):
    (tmp_path / "a.csv").write_text("<y>\n" + "\n".join(map(str, 100 + noise() - 30 * AFTER)))
    done = run_cli(
        "impact", "--csv=a.csv", "--start-index=120", "--json", "-o", "a.svg", cwd=tmp_path
    )
    assert json.loads(done.stdout)["relative_effect"] == pytest.approx(-0.3, abs=0.01)
    assert "<y>: impact" in "".join(ET.parse(tmp_path / "a.svg").getroot().itertext())
