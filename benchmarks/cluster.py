"""Attach to the demo in the test cluster: the harm, the time to cover a pod, and the diagnoses.

Run it as `.ci/cluster run python -m benchmarks.cluster`, after `.ci/cluster up` and `demo-images`.
"""

import csv
import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from meshsleuth.demo.stack.bugs import FAULTS
from meshsleuth.sidecar.procfs.proc_files import start_ticks_of
from tests.support.cluster import DEMO, Namespace, kubectl, traffic
from tests.support.harness import eventually

ROLLOUTS = 12
REPLACEMENTS = 10
KEEP_ALIVE_S = 20
ROLLED = ("deployment/trading", "deployment/exchange")
"""They take POSTs on kept connections, which no client repeats."""
RESTARTS = "-o=jsonpath={..restartCount}"


def failed(outcomes):
    return f"{outcomes.total() - outcomes[200]} of {outcomes.total()} failed"


def patch(demo, workload, spec):
    demo.kubectl("patch", workload, "--patch", json.dumps({"spec": spec}))


def set_pre_stop(demo, seconds):
    for workload in ROLLED:
        hook = {"preStop": {"exec": {"command": ["sleep", str(seconds)]}}} if seconds else None
        container = {"name": workload.partition("/")[2], "lifecycle": hook}
        patch(demo, workload, {"replicas": 2, "template": {"spec": {"containers": [container]}}})
    demo.settle()


@contextmanager
def locust(demo, label):
    host, files = f"--host=http://{demo.address_of('web')}", f"--csv={demo.folder / 'load'}"
    command = ["locust", "-f", DEMO / "locustfile.py", "--headless", "-u10", "-r10", host, files]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            time.sleep(3)
            yield
        finally:
            process.terminate()
    *_, total = csv.DictReader((demo.folder / "load_stats.csv").read_text().splitlines())
    print(f"{label}: {total['Failure Count']} of {total['Request Count']} failed")


def roll_out(demo, times=ROLLOUTS):
    for _ in range(times):
        demo.kubectl("rollout", "restart", *ROLLED)
        demo.settle()


def rollouts(demo, label):
    for seconds in (0, 3):
        set_pre_stop(demo, seconds)
        with locust(demo, f"{ROLLOUTS} rollouts {label}, preStop of {seconds} s"):
            roll_out(demo)


def replace_launchers(demo):
    """As an upgrade does. Each request opens a new connection."""
    with traffic(demo.address_of("web"), "/market", users=4) as outcomes:
        for _ in range(REPLACEMENTS):
            kubectl("delete", "pods", "-n", demo.own, "--selector=meshsleuth.role=launcher")
            eventually(lambda: len(demo.tables()) == len(demo.pods()))
            demo.wait_for_sidecars()
    print(f"{REPLACEMENTS} replacements of the launchers: {failed(outcomes)}")


def starts_of(uid):
    """Return when a pod's sandbox and its program started, on the clock of the machine's boot."""
    found = []
    for pid in psutil.pids():
        with suppress(OSError):
            if uid in Path(f"/proc/{pid}/cgroup").read_text():
                found.append(start_ticks_of(pid) / os.sysconf("SC_CLK_TCK"))
    return sorted(found)[:2]


@contextmanager
def timing_coverage(demo):
    """A pod counts as covered once the API lists its sidecar as live: known to all the others."""
    known = {pod["metadata"]["uid"] for pod in demo.pods()}
    covered, waits, stop = {}, [], threading.Event()

    def watch():
        while not stop.wait(0.05):
            services = demo.services(window="1s").values()
            now = time.clock_gettime(time.CLOCK_BOOTTIME)
            for pod in (one for service in services for one in service["containers"]):
                if pod["id"] not in known and pod["sidecar"] == "live":
                    covered.setdefault(pod["id"], now)
                    if pod["ports"]:
                        known.add(pod["id"])
                        waits.append([covered[pod["id"]] - at for at in starts_of(pod["id"])])

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    for name, times in zip(("sandbox", "program"), zip(*waits, strict=True), strict=True):
        middle, worst = statistics.median(times), max(times)
        print(f"{len(times)} pods, from their {name}: median {middle:.2f} s, worst {worst:.2f} s")


def diagnose(demo, label, users=10):
    # Locust's users register only once, so the nodes must know a new pod by then.
    time.sleep(3)
    start = demo.now()
    host = f"--host=http://{demo.address_of('web')}"
    demo.cli("load", "-f", DEMO / "locustfile.py", host, "--seconds=15", f"--users={users}")
    time.sleep(2)
    ranking = demo.get("ranking", start=start)
    first = [
        (e["service"], e["operation"], e["instances"], e["why"]) for e in ranking["ranking"][:1]
    ]
    print(f"{label:17}{ranking['status']:9}{first}")


def plant(demo, service, fault):
    demo.kubectl("set", "env", f"deployment/{service}", f"DEMO_FAULT={fault}")


def named_faults(demo):
    diagnose(demo, "none")
    for name, fault in FAULTS.items():
        # Or the old pod would go on serving in the place of one that crashes.
        strategy = {"type": "Recreate", "rollingUpdate": None}
        patch(demo, f"deployment/{fault.service}", {"replicas": 1, "strategy": strategy})
        plant(demo, fault.service, name)
        if name == "dead-service":
            eventually(lambda: "1" in demo.kubectl("get", "pods", "-lapp=quotes", RESTARTS))
        else:
            demo.settle()
        diagnose(demo, name)
        plant(demo, fault.service, "none")
        demo.settle()


def one_bad_pod(demo):
    """A rollout that stands still after its first new pod leaves two good pods and a bad one."""
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    patch(demo, "deployment/quotes", {"replicas": 2, "strategy": strategy})
    demo.settle()
    good = {pod["metadata"]["name"] for pod in demo.pods("quotes")}
    patch(demo, "deployment/quotes", {"minReadySeconds": 300})
    plant(demo, "quotes", "wrong-value")
    eventually(lambda: len(demo.pods("quotes")) == 3)
    demo.kubectl("wait", "--for=condition=Ready", "pods", "-lapp=quotes")
    (bad,) = {pod["metadata"]["name"] for pod in demo.pods("quotes")} - good
    # A kept connection stays with its pod. So let the old ones expire, and then have many opened.
    time.sleep(KEEP_ALIVE_S)
    print(f"The bad pod is {bad}.")
    diagnose(demo, "one bad pod", users=40)


def print_memory(demo):
    for pod in json.loads(kubectl("get", "pods", "-n", demo.own, "-o=json"))["items"]:
        uid, total = pod["metadata"]["uid"], 0
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if uid in Path(f"/proc/{process.pid}/cgroup").read_text():
                    total += process.memory_full_info().pss
        print(f"{pod['metadata']['name']:28}{total / 1e6:5.0f} MB")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Namespace(Path(folder)) as demo:
        demo.start_demo()
        rollouts(demo, "without us")
        before = [pod["status"]["containerStatuses"][0]["containerID"] for pod in demo.pods()]
        with traffic(demo.address_of("web"), "/market", users=4) as outcomes:
            started = time.monotonic()
            demo.cli("attach", f"--config={DEMO / 'meshsleuth.yaml'}")
            took_s = time.monotonic() - started
        after = [pod["status"]["containerStatuses"][0]["containerID"] for pod in demo.pods()]
        print(f"attach: {took_s:.0f} s, {failed(outcomes)}, {len({*after} - {*before})} restarts")
        rollouts(demo, "with us")
        # Apart, since its polling takes CPU from the stack.
        with locust(demo, "Meanwhile"), timing_coverage(demo):
            roll_out(demo, 5)
        replace_launchers(demo)
        named_faults(demo)
        one_bad_pod(demo)
        print_memory(demo)
        with traffic(demo.address_of("web"), "/market", users=4) as outcomes:
            started = time.monotonic()
            demo.cli("detach", "--purge")
        took_s = time.monotonic() - started
        print(f"detach --purge: {took_s:.0f} s, {failed(outcomes)}, left: {demo.leftovers()}")


if __name__ == "__main__":
    main()
