# One image for every role: sidecar, diagnoser, attacher and Redis.
# The base needs Python 3.12 or later with pip, and either apt or both nftables and a Redis server.
ARG MESHSLEUTH_BASE_IMAGE=python:3.13-slim
FROM ${MESHSLEUTH_BASE_IMAGE}

RUN set -eu; missing=""; \
    command -v nft >/dev/null || missing="nftables"; \
    command -v valkey-server >/dev/null || command -v redis-server >/dev/null \
        || missing="$missing redis-server"; \
    if [ -n "$missing" ]; then \
        apt-get update -qq; \
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing; \
        rm -rf /var/lib/apt/lists/*; \
    fi

COPY requirements/runtime.txt /opt/meshsleuth/requirements.txt
RUN python3 -m pip install --no-cache-dir --disable-pip-version-check --root-user-action=ignore \
    --require-hashes -r /opt/meshsleuth/requirements.txt

# Each component's folder holds one portion of the namespace package.
COPY */meshsleuth /opt/meshsleuth/meshsleuth/
ENV PYTHONPATH=/opt/meshsleuth PYTHONUNBUFFERED=1

# Containers are read-only, so all bytecode is made now. A new volume takes its folder's owner.
RUN set -eu; \
    python3 -m compileall -q /opt/meshsleuth; \
    PYTHONDONTWRITEBYTECODE= python3 -c "import meshsleuth.cli.main, meshsleuth.compose.attacher, \
        meshsleuth.diagnoser.process, meshsleuth.sidecar.process, meshsleuth.sidecar.checks"; \
    printf '#!/bin/sh\nexec python3 -m meshsleuth.cli "$@"\n' > /usr/local/bin/meshsleuth; \
    chmod 755 /usr/local/bin/meshsleuth; \
    install -d -o 61337 -g 61337 -m 770 /run/meshsleuth /var/lib/meshsleuth

CMD ["meshsleuth", "--help"]
