from meshsleuth.diagnoser.counts.histograms import MAX_PATH, PATH
from meshsleuth.diagnoser.counts.tallies import ROW, Tally
from meshsleuth.diagnoser.storage import bucket_format


def test_a_transaction_with_many_operations_is_read_back():
    operations = tuple(("db", f"SELECT table{number}") for number in range(300))
    tally = Tally()
    tally[ROW, "passed", operations] = 3
    tally.histograms[PATH, "web", "GET /", None] = {operations[:MAX_PATH]: 3}
    bucket = bucket_format.pack(tally, 0, 0)

    found, rows = bucket_format.add_up([bucket]), Tally()
    bucket_format.add_rows(rows, [bucket])

    assert (found, found.histograms, rows) == (tally, tally.histograms, tally)


def test_a_flood_of_distinct_values_keeps_only_the_commonest():
    tally, series = Tally(), ("lines", "web", "GET /", None)
    tally.add_histogram(series, {f"line {n}": 1 + (n == 9999) for n in range(10_000)})

    kept = bucket_format.add_up([bucket_format.pack(tally, 0, 0)]).histograms[series]

    assert (len(kept), kept["line 9999"]) == (bucket_format.MAX_VALUES, 2)
