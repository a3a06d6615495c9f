"""What the Java agent costs with no point active: the plain and the augmented image side by side.

One client sends one request at a time, to each container in turn, so that whatever else the machine
does falls on both. Two JVMs of one image differ too, by what their compilers happened to decide, so
each pair is started afresh, and a second plain container shows how large that noise is.
"""

import argparse
import http.client
import itertools
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from tests.java_agent.jvms import compile_shop
from tests.support.harness import eventually, fetch, free_port, run_cli
from tests.support.stacks import docker

DOCKERFILE = """FROM meshsleuth-ci-java:{release}
COPY shop /shop
CMD ["java", "-cp", "/shop:/shop/h2.jar", "Shop", "8080"]
"""
PLAIN, AUGMENTED = "meshsleuth-bench-shop:plain", "meshsleuth-bench-shop:augmented"
SIDES = {"plain": PLAIN, "augmented": AUGMENTED, "plain again": PLAIN}
BURST = 50
MOST_RATIO, MOST_GROWTH_MB = 1.05, 15


def build_images(release: int) -> float:
    """Return the growth in MB."""
    with tempfile.TemporaryDirectory() as folder:
        dockerfile = Path(folder, "Dockerfile")
        dockerfile.write_text(DOCKERFILE.format(release=release))
        compile_shop(release, Path(folder, "shop"))
        augmented = run_cli("augment", dockerfile, "--verify")
        assert augmented.returncode == 0, augmented.stdout + augmented.stderr
        docker("build", "-q", "-t", PLAIN, folder)
        docker("build", "-q", "-t", AUGMENTED, "-f", f"{dockerfile}.augmented", folder)
    before, after = map(int, docker("inspect", "--format={{.Size}}", PLAIN, AUGMENTED).split())
    return (after - before) / 1e6


def start(image: str, cleanup: ExitStack) -> http.client.HTTPConnection:
    port = free_port()
    container = docker("run", "-d", "-p", f"127.0.0.1:{port}:8080", image)
    cleanup.callback(docker, "rm", "-f", container)

    def answers() -> bool:
        try:
            return fetch(port, "/orders").status == 200
        except http.client.HTTPException:
            return False

    eventually(answers, 60)
    # Straight to the container: Docker's proxy would add to both sides and hide the difference.
    address = docker("inspect", "--format={{.NetworkSettings.IPAddress}}", container)
    return cleanup.enter_context(closing(http.client.HTTPConnection(address, 8080)))


def latency_us(connection: http.client.HTTPConnection) -> float:
    started = time.perf_counter()
    connection.request("GET", "/orders")
    response = connection.getresponse()
    response.read()
    elapsed = time.perf_counter() - started
    assert response.status == 200
    return elapsed * 1e6


def interleave(sides: dict, requests: int) -> dict[str, list[float]]:
    latencies = {name: [] for name in sides}
    orders = itertools.cycle(itertools.permutations(sides))
    for _ in range(requests // BURST):
        for name in next(orders):
            latencies[name] += [latency_us(sides[name]) for _ in range(BURST)]
    return latencies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=int, default=21)
    parser.add_argument("--starts", type=int, default=5)
    parser.add_argument("--warm-up", type=int, default=20_000)
    parser.add_argument("--requests", type=int, default=10_000)
    options = parser.parse_args()
    growth_mb = build_images(options.release)
    ratios = {"augmented": [], "plain again": []}
    try:
        for _ in range(options.starts):
            with ExitStack() as cleanup:
                sides = {name: start(image, cleanup) for name, image in SIDES.items()}
                interleave(sides, options.warm_up)
                measured = interleave(sides, options.requests)
            medians = {name: statistics.median(values) for name, values in measured.items()}
            print(", ".join(f"{name} {us:.0f} µs" for name, us in medians.items()), flush=True)
            for name, values in ratios.items():
                values.append(medians[name] / medians["plain"])
    finally:
        docker("rmi", PLAIN, AUGMENTED)
    for name, values in ratios.items():
        spread = f"{min(values):.3f} to {max(values):.3f}"
        print(f"{name} / plain: {statistics.median(values):.3f} ({spread})")
    print(f"The image grows by {growth_mb:.3f} MB.")
    print(f"Targets: a ratio of at most {MOST_RATIO}, and at most {MOST_GROWTH_MB} MB.")


if __name__ == "__main__":
    main()
