"""`impact --csv` on files as Grafana and spreadsheets save them."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshsleuth.cli.csv_input import read_columns
from meshsleuth.common.errors import UserError
from tests.support.harness import run_cli

HALF_MINUTE = timedelta(seconds=30)


@pytest.fixture
def read(tmp_path):
    def run(lines, column=None, encoding="utf-8", decimal=None):
        (tmp_path / "a.csv").write_text("\r\n".join(lines) + "\r\n", encoding, newline="")
        return read_columns(tmp_path / "a.csv", column, [], decimal)

    return run


def with_times(*cells):
    return ["Time;p95", *(f"2030-03-04 09:{n:02}:00;{cell}" for n, cell in enumerate(cells))]


def timed(times):
    return ["Time;p95", *(f"{time};{n}" for n, time in enumerate(times))]


def moments(start, count=8, step=HALF_MINUTE):
    return [start + n * step for n in range(count)]


@pytest.mark.parametrize(
    ("cells", "values", "unit"),
    [
        ("812 ms|900 ms|1.20 s|1.5 mins", [812, 900, 1200, 90_000], "ms"),
        ("900 ns|2 µs|3 μs|4 µs|1 ms", [0.9, 2, 3, 4, 1000], "µs"),
        ("1 hour|2 days|1 week|3 hour", [1, 48, 168, 3], "hour"),
        ("45 s|1m30s|2 minutes, 5 seconds", [45, 90, 125], "s"),
        ("812 ms|1,20 s|0|No data", [812, 1200, 0, None], "ms"),
        ("812 ms|1.200 s", [812, 1200], "ms"),
        ("1\u00a0200,5\u202fms|3 ms", [1200.5, 3], "ms"),
        ("512 KiB|1.5 MiB|512 B", [512, 1536, 0.5], "KiB"),
        ("900 kB|1.5 MB|1 GB", [900, 1500, 1e6], "kB"),
        ("900 kB/s|1.5 MB/s", [900, 1500], "kB/s"),
        ("900 kb/s|1.5 Mbps", [900, 1500], "kb/s"),
        ("512Mi|1Gi", [512, 1024], "Mi"),
        ("12.5%|99 %|-1%", [12.5, 99, -1], "%"),
        ("950 req/s|1.20K req/s|2M req/s|60 req/m", [950, 1200, 2e6, 1], "req/s"),
        ("950 ops/s|1.2 K ops/s|1B ops/s", [950, 1200, 1e9], "ops/s"),
        ("950 p/s|1.2 kp/s", [950, 1200], "p/s"),
        ("950|1.20 K|3 Mil|1 Bil", [950, 1200, 3e6, 1e9], ""),
        ("$950|$1.2K|-$5", [950, 1200, -5], "$"),
        ("21.5 °C|22 °C", [21.5, 22], "°C"),
    ],
)
def test_units_in_cells_are_brought_to_one_scale(read, cells, values, unit):
    columns = read(with_times(*cells.split("|")))
    assert (columns.series[0], columns.unit) == (pytest.approx(values), unit)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ("1 ms|2 ms|3 MiB", ":4: '3 MiB' cannot be compared .* in ms"),
        ("1 ms|2 ms|3", ":4: '3' cannot be compared"),
        ("3%|1|2", ":2: '3%' cannot be compared .* no unit"),
        ("1 MB|2 MB|3 Mb", ":4: '3 Mb' cannot be compared"),
        ("1 req/s|2 req/s|3 ops/s", ":4: '3 ops/s' cannot be compared"),
        ("980|1.020", ":3: 1.020 could be thousands or decimals"),
        ("1.5|2,25", ":3: '2,25' is not a number with the decimal mark '.'"),
        ("#DIV/0!|1|2", ":2: '#DIV/0!' is not a number"),
    ],
)
def test_values_that_cannot_be_compared_are_refused(read, cells, words):
    with pytest.raises(UserError, match=words):
        read(with_times(*cells.split("|")))


SPELLINGS = {
    "iso": lambda t: f"{t:%Y-%m-%d %H:%M:%S}",
    "iso-utc": lambda t: f"{t:%Y-%m-%dT%H:%M:%S}.000Z",
    "iso-offset": lambda t: t.astimezone(ZoneInfo("America/St_Johns")).isoformat(),
    "iso-basic": lambda t: f"{t:%Y%m%dT%H%M%SZ}",
    "digits": lambda t: f"{t:%Y%m%d%H%M%S}",
    "epoch-s": lambda t: f"{t.timestamp():.0f}",
    "epoch-ms": lambda t: f"{t.timestamp() * 1000:.0f}",
    "excel-serial": lambda t: f"{t.timestamp() / 86400 + 25569:.6f}".replace(".", ","),
    "us": lambda t: f"{t.month}/{t.day}/{t.year} {t:%I:%M:%S %p}",
    "us-short": lambda t: f"{t:%m/%d/%y %H:%M:%S}",
    "british": lambda t: f"{t:%d/%m/%Y %H:%M:%S}",
    "german": lambda t: f"{t:%d.%m.%Y, %H:%M:%S}",
    "kibana": lambda t: f"{t:%b} {t.day}, {t.year} @ {t:%H:%M:%S}.000",
    "http": lambda t: f"{t:%a, %d %b %Y %H:%M:%S} GMT",
    "date-command": lambda t: f"{t:%a %b %d %H:%M:%S} CET {t.year}",
    "no-year": lambda t: f"{t:%m/%d %H:%M:%S}",
    "clock": lambda t: f"{t:%H:%M:%S}",
    "clock-12": lambda t: f"{t:%I:%M:%S %p}".lower(),
}
OVER_MIDNIGHT = moments(datetime(2030, 3, 4, 23, 58, tzinfo=UTC))


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_of_time_is_read_over_midnight(read, spell):
    columns = read(timed(map(spell, OVER_MIDNIGHT)))
    assert (columns.series, columns.timeline.note) == ([list(range(8))], None)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_file_with_the_newest_row_first_is_refused(read, spell):
    with pytest.raises(UserError, match=r":3: the times run backwards.*newest row comes first"):
        read(timed(map(spell, reversed(OVER_MIDNIGHT))))


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y", "%Y%m%d", "%d-%b-%y", "%B %d, %Y"])
def test_days_are_read_over_the_end_of_a_month(read, spelling):
    days = moments(datetime(2030, 1, 28), step=timedelta(days=1))
    assert read(timed(f"{day:{spelling}}" for day in days)).timeline.note is None


def test_a_date_and_a_time_of_day_may_have_a_column_each(read):
    rows = [f"{t:%d.%m.%Y};{t:%H:%M:%S};1" for t in OVER_MIDNIGHT]
    assert read(["Datum;Uhrzeit;p95", *rows]).timeline.note is None


@pytest.mark.parametrize("minutes", [10, 60])
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2030-03-30T22"),
        ("Europe/Berlin", "2030-10-26T22"),
        ("America/New_York", "2030-11-03T03"),
    ],
)
def test_a_change_of_daylight_saving_is_no_gap_and_no_repeat(read, zone, day, minutes):
    times = moments(datetime.fromisoformat(f"{day}:00Z"), 30, timedelta(minutes=minutes))
    columns = read(timed(f"{t.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}" for t in times))
    assert (columns.series, columns.timeline.note) == ([list(range(30))], None)


AN_HOUR = moments(datetime(2030, 3, 4, 9), 6, timedelta(minutes=10))
A, B = ([f"{name};{time};1" for time in AN_HOUR] for name in "ab")
B_LATER = [f"b;{time + HALF_MINUTE};1" for time in AN_HOUR]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        pytest.param(A + B, ":8: the time .* repeats that of line 2.*'a' and 'b'", id="blocks"),
        pytest.param(sorted(A + B, key=lambda r: r[1:]), ":3: the time .* repeats", id="in-turn"),
        pytest.param(A + B_LATER, ":8: the times run backwards.*several series", id="offset"),
        pytest.param(
            sorted(A + B_LATER, key=lambda r: r[1:]), ":3: .* several series", id="offset-in-turn"
        ),
        pytest.param(A[:3] + A[2:], ":5: the time .* repeats that of line 4", id="twice"),
        pytest.param([A[1], A[0], *A[2:]], ":3: the times run backwards.*Sort", id="unsorted"),
        pytest.param([*A, "Total;;6"], ":8: this row has a value but no time", id="no-time"),
        pytest.param([*A, "a;4. Mär 2030 10:00;1"], ":8: cannot read the time", id="unreadable"),
    ],
)
def test_rows_that_are_not_one_series_in_order_are_refused(read, rows, words):
    with pytest.raises(UserError, match=words):
        read(["Series;Time;p95", *rows], "p95")


def test_one_pod_may_follow_another(read):
    assert read(["pod;Time;p95", *A[:3], *B[3:]]).series == [[1] * 6]


def test_a_latency_that_is_called_time_is_not_the_time_column(read):
    assert read(["size,time", "1,30", "2,10", "3,20", "4,5"], "size").series == [[1, 2, 3, 4]]


def test_missing_rows_are_gaps(read):
    columns = read(timed([0, 10, 20, 50, 60, 70]))
    assert columns.series == [[0, 1, 2, None, None, 3, 4, 5]]
    assert "2 rows are missing, the most of them above line 5" in columns.timeline.note


@pytest.mark.parametrize(
    ("times", "words"), [([0, 1, 2, 900, 901], "were joined"), ([0, 4, 10, 13, 20], "uneven")]
)
def test_rows_that_fit_no_even_series_stay_as_they_are(read, times, words):
    columns = read(timed(times))
    assert columns.series == [[0, 1, 2, 3, 4]]
    assert words in columns.timeline.note


@pytest.mark.parametrize(
    ("lines", "column", "encoding"),
    [
        (["sep=,", '"Time","p95"', "9:00,1 ms", '9:01,"2,5 ms"'], "p95", "utf-8-sig"),
        (["sep=;", "p95", "1", "2,5"], None, "utf-8"),
        (["Time\tGröße", "9:00\t1 µs", "9:01\t2.5 µs"], "größe", "utf-16"),
        (["Größe", "Zeit;p95", "9:00;1", "9:01;2,5"], None, "cp1252"),
        (["Time,200,500", "9:00,7,1", "9:01,7,2.5"], "500", "utf-8"),
        ([",50%,95%", "0,7,1", "1,7,2.5"], "95%", "utf-8"),
        (["Time,p95", "hh:mm,ms", "9:00,1", "9:01,2.5"], "p95", "utf-8"),
        (["Time,p95", "9:00,1", "Time,p95", "9:01,2.5"], "p95", "utf-8"),
        (["Exported,2030-03-04 10:00", "Time,p95", "9:00,1", "9:01,2.5"], "p95", "utf-8"),
    ],
)
def test_the_table_is_found_however_the_file_was_saved(read, lines, column, encoding):
    assert read(lines, column, encoding).series == [[1, 2.5]]


@pytest.mark.parametrize(
    ("lines", "column"),
    [(with_times("1 ms", "2 ms", "900 µs"), None), (["Größe,b", "1,2"], "Größe")],
)
def test_an_older_encoding_is_named_where_it_matters(read, lines, column):
    with pytest.raises(UserError, match="Windows-1252"):
        read(lines, column, "cp1252")


def test_the_command_finds_a_rise_across_units_and_missing_rows(tmp_path):
    rows = []
    for n, time in enumerate(moments(datetime(2030, 3, 4, 9), 120)):
        ms = (800 + n * 37 % 21 - 10) * (1.5 if n >= 60 else 1)
        rows.append(f"{time},{ms:.0f} ms" if ms < 1000 else f"{time},{ms / 1000:.2f} s")
    del rows[20:30], rows[-15:]
    (tmp_path / "a.csv").write_text("\n".join(['"Time","p95"', *rows]))

    done = run_cli("impact", "--csv=a.csv", "--start-index=50", "--json", cwd=tmp_path)

    result = json.loads(done.stdout)
    assert result["relative_effect"] == pytest.approx(0.5, abs=0.02)
    assert (result["observed"], result["unit"]) == (pytest.approx(1200, abs=10), "ms")
    assert "10 rows are missing" in result["notes"][-1]


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param(["Series,p95", "a,", "a,1", "a,2"], id="label-and-gap"),
        pytest.param(["Series,Time,p95,note", "a,9:00,", "a,9:01,1", "a,9:02,2"], id="short-rows"),
        pytest.param(["Time,0,p95", "9:00,7,", "9:01,7,1", "9:02,7,2"], id="zero-as-a-name"),
        pytest.param(["t,p95,note", "0,,", "1,1,9:01 deploy", "2,2,"], id="remark"),
        pytest.param(["t,p95,build", "0,,1.2.30", "1,1,1.2.30", "2,2,1.2.31"], id="version"),
        pytest.param(["t,p95,at", *(f"{n},{n or ''},10.0.0.1:9090" for n in range(3))], id="host"),
        pytest.param(
            ["built,Time,p95", *(f"8:00,9:0{n},{n or ''}" for n in range(3))], id="another-time"
        ),
    ],
)
def test_other_columns_do_not_disturb_the_one_that_is_judged(read, lines):
    assert read(lines, "p95").series == [[None, 1, 2]]


CELLS = st.sampled_from(
    [
        *(
            "",
            "-",
            "0",
            "1",
            "1,5",
            "1.200",
            "5 ms",
            "1m30s",
            "95%",
            "#DIV/0!",
            "p95",
            "Time",
            "ms",
        ),
        *("series", "9:00", "23:59:59 PM", "2030-10-27 02:00", "9999-12-31 9999:00", "31/31/31"),
        *("1898845200", "20300304", "Mar 4", "1e999", '"', "sep=", "\ufffd"),
    ]
)


@given(
    st.lists(st.lists(CELLS, max_size=3).map(";".join), max_size=6), st.sampled_from([None, "p95"])
)
def test_any_table_is_read_or_refused(tmp_path_factory, lines, column):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("\n".join(lines), "utf-8")
    with suppress(UserError):
        read_columns(path, column, [], None)
