"""Write the two tables that tell names from values: letter costs, and the words of APIs.

    uv run --with faker python scripts/fit_name_models.py

It reads Python's standard library (PSF licence), botocore's API descriptions (Apache-2.0) and
Faker's word and name lists (MIT). `benchmarks/names.py` measures on other sources.
"""

import gzip
import json
import math
import re
import sysconfig
import textwrap
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib import import_module
from importlib.resources import files
from itertools import product
from pathlib import Path
from string import ascii_lowercase

ROOT = Path(__file__).parent.parent
HEADER = '"""{}\n\nWritten by scripts/fit_name_models.py.\n"""\n\n'
SYMBOLS = f" {ascii_lowercase}"
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
LEAST_APIS = 3
"""A word that fewer of botocore's APIs use belongs to one product, and not to APIs at large."""
SMOOTHING = 3
"""How many sightings each kind of next letter lends to the shorter context (Witten-Bell)."""


def words_in(text: str) -> list[str]:
    return [word.lower() for word in WORD.findall(text)]


def apis() -> Iterator[dict]:
    for service in sorted(Path(str(files("botocore") / "data")).glob("*/")):
        for path in sorted(service.glob("*/service-2.json.gz"))[-1:]:
            yield json.loads(gzip.decompress(path.read_bytes()))


def programmers_words() -> Counter[str]:
    names: Counter[str] = Counter()
    for path in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py")):
        if not re.search(r"site-packages|/tests?/|idle_test|encodings", str(path)):
            names.update(set(re.findall(r"\b[A-Za-z_]{2,30}\b", path.read_text("latin-1"))))
    for api in apis():
        members = (name for shape in api["shapes"].values() for name in shape.get("members", ()))
        names.update({*api["operations"], *members})
    words: Counter[str] = Counter()
    for name, count in names.items():
        parts = words_in(name)
        words.update(dict.fromkeys(parts, count))
        if len(parts) == 2:
            words["".join(parts)] += 1  # As in /healthcheck.
    return words


def other_languages() -> Counter[str]:
    words: Counter[str] = Counter()
    for kind in ("lorem", "person"):
        for folder in sorted(Path(str(files("faker") / "providers" / kind)).glob("[a-z]*/")):
            provider = import_module(f"faker.providers.{kind}.{folder.name}").Provider
            for name in ("word_list", "last_names", "first_names", "last_romanized_names"):
                if isinstance(found := getattr(provider, name, ()), tuple | list | dict):
                    text = unicodedata.normalize("NFKD", " ".join(list(found)[:3000]))
                    words.update(set(words_in(text.encode("ascii", "ignore").decode())))
    return words


def letter_costs(words: Counter[str]) -> str:
    following: dict[str, Counter[str]] = defaultdict(Counter)
    for word, count in words.items():
        padded = f"  {word} "
        for end, length in product(range(2, len(padded)), range(3)):
            # The root keeps a few very common words from drowning the rest.
            following[padded[end - length : end]][padded[end]] += math.sqrt(count)

    def chance(context: str, symbol: str) -> float:
        shorter = chance(context[1:], symbol) if context else 1 / len(SYMBOLS)
        seen = following[context]
        lent = SMOOTHING * len(seen) or 1
        return (seen[symbol] + lent * shorter) / (seen.total() + lent)

    half_bits = (-2 * math.log2(chance(a + b, c)) for a, b, c in product(SYMBOLS, repeat=3))
    return "".join(ascii_lowercase[min(25, round(cost))] for cost in half_bits)


def api_words() -> list[str]:
    used: Counter[str] = Counter()
    for api in apis():
        paths = (one["http"]["requestUri"] for one in api["operations"].values())
        used.update(set(words_in(re.sub(r"\{.*?\}", " ", " ".join([*api["operations"], *paths])))))
    return sorted(word for word, count in used.items() if count >= LEAST_APIS and len(word) > 1)


def main() -> None:
    costs = "\n".join(textwrap.wrap(letter_costs(programmers_words() + other_languages()), 81))
    (ROOT / "common/meshsleuth/common/redaction/letter_costs.py").write_text(
        HEADER.format(
            "What a letter costs after two others in a word: `a` is 0 bits, `b` 0.5, and so on.\n\n"
            "The order is that of itertools.product over a space and a to z. A space is a word's "
            "edge."
        )
        + f'LETTER_COSTS = """\n{costs}\n"""\n'
    )
    words = textwrap.fill(" ".join(api_words()), 100)
    (ROOT / "contracts/meshsleuth/contracts/naming/api_words.py").write_text(
        HEADER.format("The words that several APIs use in the names of their operations.")
        + f'API_WORDS = """\n{words}\n"""\n'
    )


if __name__ == "__main__":
    main()
