"""pack_images.py ARCHIVE IMAGE[=NAME]...: write Docker's images as one OCI archive.

Layers whose digests are on the standard input are left out. `docker save` cannot do that, and
spends over ten seconds on an image of which a few megabytes are new. So this reads Docker's store.
"""

import base64
import gzip
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import BinaryIO

MEDIA_TYPE = "application/vnd.oci.image."
FILE_ENTRY = 1

Pieces = list[bytes | tuple[Path, int]]


def docker(*arguments: str) -> str:
    done = subprocess.run(["docker", *arguments], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.strip()


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def as_path(digest: str) -> str:
    return digest.replace(":", "/")


def size_of(pieces: Pieces) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece[1] for piece in pieces)


def full_name(name: str) -> str:
    """What the kubelet asks containerd for, when a pod names this image."""
    first, slash, _ = name.partition("/")
    if not slash:
        name = f"docker.io/library/{name}"
    elif first != "localhost" and not set(first) & set(".:"):
        name = f"docker.io/{name}"
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


class Store:
    """Docker's own files. They are only read."""

    def __init__(self) -> None:
        driver, root = docker("info", "--format={{.Driver}} {{.DockerRootDir}}").split(" ", 1)
        if driver not in ("overlay2", "fuse-overlayfs"):
            sys.exit(f"Docker must store images with overlay2 or fuse-overlayfs, not {driver}.")
        self._records = Path(root, "image", driver)
        self._contents = Path(root, driver)

    def config(self, image: str) -> bytes:
        image_id = docker("image", "inspect", "--format={{.Id}}", image)
        return (self._records / "imagedb/content" / as_path(image_id)).read_bytes()

    def layer(self, chain_id: str) -> Pieces:
        """Tar headers, and files with their sizes. In this order they are the original archive."""
        record = self._records / "layerdb" / as_path(chain_id)
        folder = self._contents / (record / "cache-id").read_text() / "diff"
        pieces: Pieces = []
        with gzip.open(record / "tar-split.json.gz") as entries:
            for entry in map(json.loads, entries):
                if entry["type"] != FILE_ENTRY:
                    pieces.append(base64.b64decode(entry["payload"] or ""))
                elif entry.get("size"):
                    name = entry.get("name") or os.fsdecode(base64.b64decode(entry["name_raw"]))
                    pieces.append((folder / name.lstrip("/"), entry["size"]))
        return pieces


class Archive:
    def __init__(self, out: BinaryIO, present: set[str]) -> None:
        self._out = out
        self._present = present

    def add_file(self, name: str, pieces: Pieces) -> None:
        header = tarfile.TarInfo(name)
        header.size = size_of(pieces)
        self._out.write(header.tobuf())
        for piece in pieces:
            if isinstance(piece, bytes):
                self._out.write(piece)
            else:
                with piece[0].open("rb") as file:
                    shutil.copyfileobj(file, self._out)
        self._out.write(bytes(-header.size % tarfile.BLOCKSIZE))

    def add_blob(self, kind: str, digest: str, pieces: Pieces) -> dict[str, object]:
        """Return its descriptor."""
        if digest not in self._present:
            self._present.add(digest)
            self.add_file(f"blobs/{as_path(digest)}", pieces)
        return {"mediaType": MEDIA_TYPE + kind, "digest": digest, "size": size_of(pieces)}


def add_image(archive: Archive, store: Store, image: str, name: str) -> dict[str, object]:
    config = store.config(image)
    layers, chain_id = [], ""
    for digest in json.loads(config)["rootfs"]["diff_ids"]:
        chain_id = digest_of(f"{chain_id} {digest}".encode()) if chain_id else digest
        layers.append(archive.add_blob("layer.v1.tar", digest, store.layer(chain_id)))
    described = archive.add_blob("config.v1+json", digest_of(config), [config])
    manifest = json.dumps({"schemaVersion": 2, "config": described, "layers": layers}).encode()
    descriptor = archive.add_blob("manifest.v1+json", digest_of(manifest), [manifest])
    return {**descriptor, "annotations": {"io.containerd.image.name": full_name(name)}}


def main(path: str, *wanted: str) -> None:
    store = Store()
    with Path(path).open("wb") as out:
        archive = Archive(out, present=set(sys.stdin.read().split()))
        manifests = []
        for one in wanted:
            image, _, name = one.partition("=")
            manifests.append(add_image(archive, store, image, name or image))
        index = {"schemaVersion": 2, "manifests": manifests}
        archive.add_file("index.json", [json.dumps(index).encode()])
        archive.add_file("oci-layout", [b'{"imageLayoutVersion": "1.0.0"}'])
        out.write(bytes(2 * tarfile.BLOCKSIZE))


if __name__ == "__main__":
    main(*sys.argv[1:])
