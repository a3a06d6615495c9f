from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LISTS_OF_LIKE_THINGS = {"commands", "routes", "faults", "protocols", "detectors"}


def test_no_package_grows_into_a_heap():
    sizes = Counter(path.parent for path in ROOT.glob("*/meshsleuth/**/*.py"))
    heaps = {folder.name for folder, modules in sizes.items() if modules > 14}
    assert heaps <= LISTS_OF_LIKE_THINGS, "Split it into folders of one subject each."
