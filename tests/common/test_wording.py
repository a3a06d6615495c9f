import pytest

from meshsleuth.common.wording import listed, some_of


@pytest.mark.parametrize(
    ("names", "in_a_table", "in_a_sentence"),
    [
        ("", "", ""),
        ("a", "a", "a"),
        ("abc", "a, b, c", "a, b and c"),
        ("abcde", "a, b, c and 2 more", "a, b, c and 2 more"),
    ],
)
def test_a_long_list_is_cut(names, in_a_table, in_a_sentence):
    assert (some_of(list(names)), listed(list(names))) == (in_a_table, in_a_sentence)
