import pytest

from meshsleuth.diagnoser.counts.tallies import Slice
from meshsleuth.diagnoser.ranking.episodes import end_by_the_second, start_by_the_second


@pytest.mark.parametrize(
    ("failures", "start_s"),
    [
        pytest.param("0000000089" + "9999999999", 8, id="late-in-the-bucket-before"),
        pytest.param("0000000000" + "0009999999", 13, id="inside-the-first-bucket"),
        pytest.param("0100000000" + "0009999999", 13, id="a-stray-failure-came-earlier"),
        pytest.param("0100000099" + "9999999999", 8, id="both"),
    ],
)
def test_a_start_and_an_end_are_found_to_the_second_around_a_buckets_edge(failures, start_s):
    seconds = [Slice(at, at + 1, int(count)) for at, count in enumerate(failures)]
    assert start_by_the_second(seconds, lambda failed: (failed, 10), rough_s=10) == start_s

    backwards = [Slice(at, at + 1, int(count)) for at, count in enumerate(failures[::-1])]
    assert end_by_the_second(backwards, lambda failed: (failed, 10), rough_s=10) == 20 - start_s
