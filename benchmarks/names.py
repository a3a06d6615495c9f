r"""How many secrets get past the redactor and the namer, and how many ordinary names they spoil.

    uv run --with django --with ghapi --with google-api-python-client --with kubernetes \
        --with slack-sdk --with stripe python -m benchmarks.names [tokens|survival|merges|speed]
"""

import random
import re
import sys
import time
from collections.abc import Callable, Collection
from itertools import count

from benchmarks.support import name_sources as sources
from meshsleuth.common.redaction import is_identifier, redact
from meshsleuth.contracts.naming import OperationNamer, Renaming

TOKENS, TOKENS_IN_TEXT = 100_000, 10_000
LENGTHS = (8, 12, 16, 22, 32)


def tokens() -> None:
    print(f"Missed, of {TOKENS:,} in a path / of {TOKENS_IN_TEXT:,} with no label in a sentence")
    rng = random.Random(0)
    for kind in sources.ALPHABETS:
        cells = []
        for length in LENGTHS:
            made = [sources.token(rng, kind, length) for _ in range(TOKENS)]
            in_path = sum(not is_identifier(token) for token in made) / TOKENS
            in_text = sum(one in redact(f"refused {one} twice") for one in made[:TOKENS_IN_TEXT])
            cells.append(f"{length}: {in_path:.3%} / {in_text / TOKENS_IN_TEXT:.2%}")
        print(f"  {kind:10}", *cells, sep="  ", flush=True)


def _report(what: str, items: Collection[str], is_spoiled: Callable[[str], bool]) -> None:
    rewritten = sorted(filter(is_spoiled, items))
    print(f"{what}: {len(rewritten)} of {len(items):,} changed", *rewritten[:8], sep="\n    ")


def survival() -> None:
    paths = {path for routes in sources.route_lists().values() for _, path in routes}
    segments = {one for path in paths for one in path.split("/") if not re.match(r"\d", one)}
    _report("Segments of real routes", segments, is_identifier)
    _report("camelCase operation names", sources.rpc_names(), is_identifier)
    _report("Words of other languages", sources.translated_words(), is_identifier)
    _report("Error messages", sources.error_messages(), lambda text: redact(text) != text)
    _report("File paths in a message", sources.file_paths(), lambda text: redact(text) != text)


def merges() -> None:
    """Each route is asked for once, in random order, which is when it looks most like a value."""
    rng, total, merged = random.Random(0), 0, []
    apis = sources.route_lists()
    apis["rpc"] = [("GET", f"/service/{name}") for name in sources.rpc_names()]
    for api, routes in apis.items():
        routes = rng.sample(routes, min(len(routes), 400))
        namer = OperationNamer()
        first_names = [namer.learn(namer.name(*route), *route, 200) for route in routes]
        names = map(Renaming(namer.renames).of, first_names)
        total += len(routes)
        for (method, path), name in zip(routes, names, strict=True):
            if name != OperationNamer().name(method, path):
                merged.append(f"{api}: {path} as {name}")
    print(f"Wrongly merged: {len(merged)} of {total:,} routes of {len(apis)} APIs")
    print(*(f"    {line}" for line in merged[:40]), sep="\n")

    titles = [re.findall("[a-z0-9]+", title.lower()) for title in sources.titles()]
    for parent in ("/blog", "/recipes-of-the-week", ""):
        for words in (2, 3, 6):
            slugs = sorted({"-".join(title[:words]) for title in titles})
            needed = [_values_until_merged(parent, rng.sample(slugs, 60)) for _ in range(100)]
            print(
                f"Slugs of {words} words under {parent}/: median {sorted(needed)[50]} until merged"
            )


def _values_until_merged(parent: str, values: list[str]) -> float:
    namer = OperationNamer()
    for seen, value in enumerate(values, 1):
        path = f"{parent}/{value}"
        namer.learn(namer.name("GET", path), "GET", path, 200)
        if f"GET {parent}/{{id}}" in namer.renames.values():
            return seen
    return float("inf")


def speed() -> None:
    rng, numbers, namer = random.Random(0), count(), OperationNamer()
    kinds = {
        "the same id": lambda: "7",
        "a new number": lambda: next(numbers),
        "a new hash": lambda: sources.token(rng, "hex", 32),
        "a new token": lambda: sources.token(rng, "base64url", 22),
    }
    for kind, make in kinds.items():
        paths = [f"/api/v1/quotes/{make()}" for _ in range(20_000)]
        started = time.process_time()
        for path in paths:
            namer.learn(namer.name("GET", path), "GET", path, 200)
        print(f"Naming a path with {kind}: {(time.process_time() - started) / 0.02:.1f} µs")
    for piece in ("a", "a@", "a.", "?a", "a://", "token ", "token:", "%41", "pwd='", "\\", "aB3/"):
        times_ms = []
        for length in (20_000, 200_000):
            started = time.process_time()
            redact(piece * (length // len(piece)) + "@")
            times_ms.append(f"{(time.process_time() - started) * 1000:.0f} ms")
        print(f"Redacting 20 kB and 200 kB of {piece!r}:", *times_ms)


if __name__ == "__main__":
    for part in (tokens, survival, merges, speed):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
