"""A shell laid out as a recent engine lays out a container, whatever engine this machine has.

Its root is an overlay, and its cgroup is of version 2. The machine's own root is at /host.
"""

import os
import secrets
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from meshsleuth.sidecar.metrics.container_reader import ContainerReader
from meshsleuth.sidecar.procfs import proc_files
from tests.support.harness import eventually, missing, require


class Sandbox:
    def __init__(self, folder, *, has_cgroup=True):
        if os.geteuid():
            missing("needs root, to make a mount namespace")
        self.id = secrets.token_hex(32)
        self.layer = folder / "upper layer"
        self.cgroup = _own_cgroup() / f"docker-{self.id}.scope" if has_cgroup else None
        for name in ("lower/host", "lower/tmp", "lower/sys/fs/cgroup", self.layer, "work", "root"):
            (folder / name).mkdir(parents=True)
        for name in ("bin", "dev", "etc", "lib", "lib64", "proc", "sbin", "usr"):
            (folder / "lower" / name).symlink_to(f"host/{name}")
        self._shell = subprocess.Popen(
            [require("unshare"), "--mount", "sh", "-e"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        )
        self.pid = self._shell.pid
        layers = f"lowerdir={folder}/lower,upperdir={self.layer},workdir={folder}/work"
        self.run(f"mount -t overlay -o '{layers}' overlay root")
        if self.cgroup:
            self.cgroup.mkdir()
            (self.cgroup / "cgroup.procs").write_text(str(self.pid))
            self.run(f"mount --bind '{self.cgroup}' root/sys/fs/cgroup")
        self.run("cd root; pivot_root . host")

    def run(self, command):
        """Return what it printed, once it has ended."""
        print(f"{command}\necho; echo done", file=self._shell.stdin, flush=True)
        lines = []
        while (line := self._shell.stdout.readline()) != "done\n":
            assert line, f"failed: {command}"
            lines.append(line)
        return "".join(lines).strip()

    def start(self, command):
        return int(self.run(f"{command} >/dev/null & echo $!"))

    @contextmanager
    def stalled(self, point):
        """Mount a file system there that never answers."""
        if not os.access("/dev/fuse", os.W_OK):
            missing("needs FUSE")
        options = "fd=7,rootmode=40000,user_id=0,group_id=0"
        self.run(f"exec 7<>/dev/fuse; mount -cin -t fuse -o {options} stalled {point}")
        try:
            yield
        finally:
            self.run(f"exec 7>&-; umount -cnl {point}")

    def reader(self, *volumes):
        return ContainerReader(self.id, self.pid, volumes, None)

    def end(self):
        if self._shell.poll() is None:
            for child in psutil.Process(self.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            self._shell.kill()
            self._shell.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end()
        if self.cgroup:
            eventually(lambda: self.cgroup.rmdir() is None)


def _own_cgroup():
    mounts = [mount for mount in proc_files.mounts_of(os.getpid()) if mount.kind == "cgroup2"]
    if not mounts:
        missing("needs cgroup v2 to be mounted")
    return Path(mounts[0].point + Path("/proc/self/cgroup").read_text().split("0::")[-1].strip())


def read(reader):
    measured, descriptors = reader.read()
    for descriptor in descriptors:
        os.close(descriptor)
    return measured


def level_reaches(reader, metric, expected):
    def reached():
        assert read(reader).levels.get(metric) == expected
        return True

    eventually(reached)


def open_descriptors():
    """Not sockets or pipes, which other tests' threads may open at any time."""
    links = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            links.append(str(link.readlink()))
    return sorted(link for link in links if link.startswith("/"))
