import json
import xml.etree.ElementTree as ET

import numpy as np
import pytest

from meshsleuth.cli.csv_input import read_columns
from meshsleuth.common.errors import UserError
from meshsleuth.diagnoser.impact.analysis import analyse
from meshsleuth.diagnoser.impact.result import false_discovery_rates
from tests.support.harness import run_cli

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


def zeros_with(length, departures):
    return [departures.get(index - length, 0.0) for index in range(length)]


@pytest.mark.parametrize("after", [5, 30, 200])
@pytest.mark.parametrize(
    "past",
    [
        pytest.param(zeros_with(51, {-1: 0.5}), id="last-sample"),
        pytest.param(zeros_with(12, {-1: 0.5}), id="short-past"),
        pytest.param(zeros_with(300, {-2: 0.2, -1: 0.5}), id="last-two"),
        pytest.param(zeros_with(60, {-4: 3, -3: 2, -2: 3, -1: 3}), id="last-four"),
        pytest.param(zeros_with(60, {-30: 1, -6: 1, -4: 2, -2: 1}), id="rare-counts"),
        pytest.param([*zeros_with(51, {-1: 0.5}), None, None], id="before-a-gap"),
    ],
)
def test_errors_just_before_the_start_and_none_after_it_are_no_impact(past, after):
    assert analyse(past + [0.0] * after, len(past)).impact.p_value > 0.1


@pytest.mark.parametrize("length", [1, 3, 5, 10])
@pytest.mark.parametrize("spread", [0, 1])
def test_the_return_from_an_excursion_at_the_end_of_the_past_is_no_impact(length, spread):
    values = 100 + spread * noise() + 80 * (~AFTER & (120 - length <= TIMES))
    assert impact_of(values[:135]).verdict == "no_impact"
    assert impact_of(values[:135], noise(3)[:135]).verdict == "no_impact"


@pytest.mark.parametrize("departures", [{}, {-1: 0.5}, {-20: 0.5, -7: 0.1}])
def test_errors_that_go_from_few_or_none_to_many_are_an_impact(departures):
    impact = analyse(zeros_with(51, departures) + [0.4, 0.6] * 15, 51).impact
    assert impact.p_value < 1e-6
    assert impact.absolute_effect == pytest.approx(0.5, abs=0.02)


def test_counts_that_are_mostly_zero_raise_no_alarm():
    rng = np.random.default_rng(0)
    alarms = [impact_of(rng.poisson(0.05, 150)).verdict == "impact" for _ in range(100)]
    assert sum(alarms) <= 2


def test_two_spikes_with_small_tails_after_a_constant_past_are_no_impact():
    spike = [3, 500, 40, 2, 1] + [0] * 25
    assert analyse([0] * 70 + spike * 2, 60).impact.verdict == "no_impact"


@pytest.mark.parametrize(
    ("first", "length", "verdict"),
    [(170, 3, "no_impact"), (170, 6, "impact"), (120, 3, "impact")],
)
def test_among_spikes_a_burst_must_last_longer_or_come_at_the_start(first, length, verdict):
    values = 100 + noise() + 10 * (TIMES % 37 == 20)
    values[first : first + length] += 60
    assert impact_of(values).verdict == verdict


def test_a_smooth_cycle_that_is_longer_than_the_past_is_seldom_an_impact():
    alarms = 0
    for phase in range(0, 48, 4):
        day = 100 + 60 * np.sin((np.arange(40) + phase) / 48 * 2 * np.pi) + noise(phase)[:40]
        alarms += analyse(list(day), 20).impact.verdict == "impact"
    # In two of the twelve phases the past is a straight line, with no sign of the turn to come.
    assert alarms <= 2


def test_spikes_are_not_flattened_on_one_side_only():
    past = [13.2, 6.6, 13.4] * 6 + [13.4, 13.2]
    future = [13.4, 6.6, 13.2] * 5 + [13.4, 20.0, 6.6, 13.4, 6.8]
    assert analyse(past + future, 20).impact.verdict == "no_impact"


@pytest.mark.parametrize("before", [10, 30, 60])
@pytest.mark.parametrize("late", [0, 1])
def test_a_delay_of_200_ms_is_found_after_a_short_baseline(before, late):
    times = np.arange(before + 30)
    impact = analyse(list(5 + noise()[times] + 200 * (times >= before + late)), before).impact
    assert impact.p_value < 0.001
    assert 160 < impact.absolute_interval[0] < 200 - 7 * late < impact.absolute_interval[1] < 240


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
    assert "impact: <y> fell by 30" in "".join(ET.parse(tmp_path / "a.svg").getroot().itertext())


def test_what_is_never_negative_is_not_predicted_to_be():
    falling = np.maximum(0.1, 40 - 0.33 * TIMES + noise())
    impact = impact_of(np.where(AFTER, 500, falling))
    assert (impact.verdict, impact.predicted >= 0) == ("impact", True)
