"""The stack in `observers/`, whose services report what they see."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from tests.support.harness import eventually
from tests.support.stacks import Stack, docker, inspect


class Observers(Stack):
    def __init__(self, folder, compose="current"):
        super().__init__(folder, "observers", compose)
        self.ipv6_prefix = f"fd00:{self.name[-8:-4]}:{self.name[-4:]}:"
        self.environment["IPV6_SUBNET"] = f"{self.ipv6_prefix}:/64"
        self.id_of = cache(self.container)

    def run(self, service, *command):
        return subprocess.run(
            ["docker", "exec", self.id_of(service), *map(str, command)],
            capture_output=True,
            text=True,
            timeout=120,
        )

    def curl(self, service, *arguments):
        done = self.run(service, "curl", "-sSg", "--max-time", 100, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def route(self, service, host="app", port=7003):
        """Say whether a new connection to another container is `proxied` or `direct`."""
        done = self.run(service, "python", "-S", "job.py", "route", host, port)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def health(self, service):
        return inspect(self.id_of(service))["State"]["Health"]["Status"]

    def wait_until_healthy(self, *services):
        eventually(lambda: {self.health(service) for service in services} == {"healthy"}, 90)

    def create_jobs(self, arguments, count=1):
        """Make containers that will run `job.py` with these arguments."""
        self.environment["JOB"] = arguments
        self.compose(
            "up", "--no-start", "--no-deps", "--force-recreate", f"--scale=job={count}", "job"
        )
        return self.containers("job")


def run_to_end(jobs):
    """Start these containers at once, and return their exit statuses."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(lambda job: docker("start", job), jobs))
    return [int(status) for status in docker("wait", *jobs).split()]
