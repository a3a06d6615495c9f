from tests.compatibility.surface import DEMAND, offered, released, shown


def test_nothing_that_was_released_is_gone():
    gone = released() - {fact.line for fact in offered()}
    assert sorted(line for line in gone if not line.endswith(DEMAND)) == []


def test_nothing_that_was_released_demands_more():
    before = released()
    demands = (line for line in shown() - before if line.endswith(DEMAND))
    assert [line for line in demands if line.partition(": ")[0] in before] == []


def test_all_that_the_manual_shows_is_in_the_snapshot():
    assert sorted(shown() - released()) == [], "Run: python -m tests.compatibility.surface"
