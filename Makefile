BIN := .venv/bin
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.12 --generate-hashes --no-header

.PHONY: demo test lint bench lock servers

demo: .venv/.installed ## Break a ten-service stack, and watch the diagnosis form
	@$(BIN)/meshsleuth demo $(ARGS)

test: .venv/.installed servers ## Run the test suite
	PATH="$(CURDIR)/$(BIN):$$PATH:$(CURDIR)/.tools/servers/bin:/usr/sbin" pytest $(ARGS)

lint: .venv/.installed ## Check style, types and the layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: .venv/.installed ## Rewrite the locks after a change to pyproject.toml
	$(LOCK) pyproject.toml --group dev -o requirements/dev.txt
	$(LOCK) pyproject.toml -c requirements/dev.txt -o requirements/runtime.txt

servers:
	@scripts/install-servers

.venv/.installed: pyproject.toml requirements/dev.txt
	@scripts/make-venv >&2
	@touch $@
