BIN := .venv/bin
TOOLS := PATH="$(CURDIR)/$(BIN):$$PATH:$(CURDIR)/.tools/servers/bin:$(CURDIR)/.tools/telemetry/bin:$(CURDIR)/.tools/databases/bin:/usr/sbin"
BENCHMARKS := http_cost slow_reader time_to_rank demo_faults protocol_cost attach_time hotrod \
	compare_builds aging_builds blast_radius mutants fault_pairs campaign_overhead java_overhead dashboard_cost \
	stack_memory coverage_time last_bytes footprint long_ranking more_traffic soak \
	database_cost database_links live_incidents false_alarms field_cost log_flood \
	explore_weaknesses explore_speed ci_job large_fleet
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.12 --generate-hashes --no-header

# Tests mostly wait, so two workers nearly halve the time.
PYTEST := PYTHONDONTWRITEBYTECODE= $(TOOLS) pytest -n 2 --dist loadfile

.PHONY: demo test test-all test-cluster lint bench lock servers

demo: .venv/.installed ## Break a ten-service stack, and watch the diagnosis form
	@$(BIN)/meshsleuth demo $(ARGS)

test: .venv/.installed servers ## Run the quick tests
	$(PYTEST) -m "not slow and not docker" $(ARGS)

test-all: .venv/.installed servers ## Also run the slow tests, and those that need Docker
	$(PYTEST) -m "not cluster" $(ARGS)

# One at a time, since they share the cluster.
test-cluster: .venv/.installed ## Start a Kubernetes cluster, run its tests, and remove it
	.ci/cluster down && .ci/cluster up && .ci/cluster demo-images
	$(TOOLS) .ci/cluster run pytest -m cluster $(ARGS); status=$$?; .ci/cluster down; exit $$status

lint: .venv/.installed ## Check style, types and the layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed servers ## Run the benchmarks, which also need wrk, traefik and pgbouncer
	for name in $(BENCHMARKS); do echo "== $$name"; $(TOOLS) python -m benchmarks.$$name || exit; done

lock: .venv/.installed ## Rewrite the locks after a change to pyproject.toml
	$(LOCK) pyproject.toml --group dev -o requirements/dev.txt
	$(LOCK) pyproject.toml -c requirements/dev.txt -o requirements/runtime.txt
	$(LOCK) --group image -c requirements/runtime.txt -o requirements/image.txt

servers:
	@scripts/install-servers

.venv/.installed: pyproject.toml requirements/dev.txt
	@scripts/make-venv >&2
	@touch $@
