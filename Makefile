# Ray has no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
BIN := $(CURDIR)/.venv/bin
READY := .venv/.ready
OUT ?= out
TASK ?= roads
DATA ?= ../shared/data

.PHONY: setup browser demo test test-integration bench docs starter
setup: $(READY)

$(READY): .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	"$(BIN)/pip" install --quiet -c constraints.txt -e '.[dev]'
	touch $@

# `make demo SCENE=my.tif` maps that scene with the starter model instead.
demo: setup
ifdef SCENE
	"$(BIN)/rsx" extract roads --imagery "$$SCENE" --out "$(OUT)/scene"
else
	"$(BIN)/rsx" demo --out "$(OUT)/demo"
endif

# The browser tests skip without Chromium, so it is installed wherever that is possible.
browser:
	@if ! command -v chromium >/dev/null; then \
		[ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && apt-get update -qq \
		&& DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium \
		|| echo "No chromium on PATH, so the browser tests will be skipped." >&2; \
	fi

test: setup browser
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	OMP_WAIT_POLICY=passive "$(BIN)/pytest" -n 2 --dist loadfile --no-loadscope-reorder --ignore tests/integration

# Everything that starts Ray: logical GPUs, the autoscaler, submitted jobs, killed nodes, the demo.
test-integration: setup
	OMP_WAIT_POLICY=passive "$(BIN)/pytest" --timeout 600 --durations 10 tests/integration

docs: setup
	"$(BIN)/python" -m rsx_ray.tasks.reference docs

# One table of all commands, or with ONLY=extract another benchmark. See docs/benchmarks.md.
bench: setup
	"$(BIN)/python" -m benchmarks "$(DATA)" $(ONLY)

# `make starter TASK=buildings` for the other one.
starter: setup
	"$(BIN)/python" -m benchmarks.starter_data "$(DATA)" "$(OUT)/starter-data"
	cd "$(OUT)/starter-data" && "$(BIN)/rsx" train "$(CURDIR)/configs/$(TASK)-starter.yaml" \
		--out "$(abspath $(OUT))/starter-$(TASK)"
	cp "$(OUT)"/starter-$(TASK)/model/* rsx_ray/tasks/$(TASK)/starter/
