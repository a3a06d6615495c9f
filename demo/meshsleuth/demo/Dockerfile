ARG PYTHON_IMAGE=python:3.13-slim
FROM ${PYTHON_IMAGE}
RUN python3 -m pip install --no-cache-dir "aiohttp>=3.12" "asyncpg>=0.30"
WORKDIR /app
COPY stack stack
USER 1000
ENTRYPOINT ["python3", "-m", "stack"]
