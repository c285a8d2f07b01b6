# Every target installs what it needs under .venv. Paths stay relative, so that the checkout's
# own path may hold spaces.
PYTHON ?= python3
TEST_PROCESSES ?= 5
CDK_VERSION := $(shell sed -n 's/^CDK_VERSION = "\(.*\)"/\1/p' cuda_farm/project/cdk.py)
# For the test of the splat viewer, at the versions that its page names.
VIEWER := job_bundles/gsplat_pipeline/scripts/farm_splat/results/viewer.html
VIEWER_LIBRARIES := $(sort $(shell sed -n 's|.*/npm/\(.*@[0-9.]*\)/.*|\1|p' $(VIEWER)))
BIN := .venv/bin
SERVERS := .venv/rehearsal/ministack/.installed .venv/rehearsal/agent/.installed
WHEELS := .venv/rehearsal/wheels/.downloaded
PROJECT_WHEELS := tests/rehearsal/requirements/projects.txt
AGENT_PINS := cuda_farm/farm/machines/agent-requirements.txt
CONDA_TOOLS := .venv/rehearsal/conda-forge/.downloaded
FRAMEWORKS := .venv/frameworks
OFFLINE := $(BIN)/python -m tests.rehearsal.offline

.PHONY: setup archives demo lint test pytest test-long test-slow test-gpu gpu-kit test-aws generate benchmark

setup: .venv/.installed $(BIN)/cdk $(SERVERS) $(WHEELS) $(CONDA_TOOLS) $(FRAMEWORKS)/newest/.installed archives

# Each bundle's copy of the runtime, for `deadline bundle submit`, the tests and the benchmarks.
archives: .venv/.installed
	@$(BIN)/python -m cuda_farm.project.worker_archive

demo: setup
	@$(OFFLINE) $(BIN)/python -m tests.rehearsal.demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	@# One at a time, so that two bundles may have files of the same name.
	@for scripts in job_bundles/*/scripts; do \
	  echo "mypy $$scripts"; MYPYPATH="$$scripts" $(BIN)/mypy "$$scripts" || exit 1; done

test: setup
	@$(MAKE) --no-print-directory -j2 lint pytest

# Tests often wait, so it takes more processes than cores to keep the cores busy.
pytest: setup
	$(OFFLINE) $(BIN)/python -m pytest -n $(TEST_PROCESSES) --dist loadfile

test-long: setup
	$(OFFLINE) $(BIN)/python -m pytest -n $(TEST_PROCESSES) --dist loadfile -m 'long and not slow and not gpu'

test-slow: test-long $(patsubst tests/hooks/requirements/%.txt,$(FRAMEWORKS)/%/.installed,$(wildcard tests/hooks/requirements/*.txt))
	$(BIN)/python -m pytest -m slow

test-gpu: setup
	$(OFFLINE) $(BIN)/python -m pytest -m gpu

gpu-kit: archives
	$(BIN)/python -m tests.gpu_kit.build

# Spends money, after asking. For example: make test-aws ARGS="--profile work --region us-west-2"
test-aws: setup
	@$(BIN)/python -m tests.real_aws.run $(ARGS)

generate: setup
	$(BIN)/python -m cuda_farm.project.generate
	$(BIN)/python -m tests.manual.reference
	$(BIN)/cuda-farm export --config /dev/null -o console/cuda-farm.yaml

benchmark: setup $(FRAMEWORKS)/ultralytics/.installed .venv/peers/sweeps/.installed .venv/peers/rl/.installed
	$(BIN)/python -m benchmarks.synthesis
	$(BIN)/python -m benchmarks.startup
	$(OFFLINE) $(BIN)/python -m benchmarks.follow_memory
	$(OFFLINE) $(BIN)/python -m benchmarks.runtime
	$(OFFLINE) $(BIN)/python -m benchmarks.stored_runs
	$(OFFLINE) $(BIN)/python -m benchmarks.transfers
	$(BIN)/python -m benchmarks.interruptions
	$(BIN)/python -m benchmarks.hooks
	$(BIN)/python -m benchmarks.snapshots
	$(BIN)/python -m benchmarks.projects
	$(BIN)/python -m benchmarks.planning
	$(OFFLINE) $(BIN)/python -m benchmarks.dry_run
	$(OFFLINE) $(BIN)/python -m benchmarks.pipelines
	$(OFFLINE) $(BIN)/python -m benchmarks.watching
	$(BIN)/python -m benchmarks.secret_search
	$(OFFLINE) $(BIN)/python -m benchmarks.metrics
	$(OFFLINE) $(BIN)/python -m benchmarks.sweeps.against_ray
	$(BIN)/python -m benchmarks.sweeps.search
	$(OFFLINE) $(BIN)/python -m benchmarks.sweeps.scale
	$(OFFLINE) $(BIN)/python -m benchmarks.machines
	$(BIN)/python -m benchmarks.atari
	$(BIN)/python -m benchmarks.rl_speed
	$(BIN)/python -m benchmarks.rl_zoo
	$(BIN)/python -m benchmarks.rl_gpu
	$(BIN)/python -m benchmarks.conda_rebuild
	$(BIN)/python -m benchmarks.splat $(VIDEO)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("cuda-farm needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev,rl,splat]'
	@touch $@

# The launcher puts .venv/bin first, so that cdk finds this Python without activation.
$(BIN)/cdk: Makefile cuda_farm/project/cdk.py $(VIEWER) | $(BIN)/python
	@node -e 'process.exit(+(parseInt(process.versions.node) < 20))' || { echo 'cuda-farm needs Node.js 20 or later.' >&2; exit 1; }
	npm install --silent --no-audit --no-fund --no-package-lock --prefix .venv/node aws-cdk@$(CDK_VERSION) $(VIEWER_LIBRARIES)
	@printf '%s\n' '#!/bin/sh' 'bin=$$(cd "$$(dirname "$$0")" && pwd)' \
	  'PATH="$$bin:$$PATH" exec "$$bin/../node/node_modules/.bin/cdk" "$$@"' > $@
	@chmod +x $@

# The rehearsal's servers pin libraries that conflict with the clients' and with each other's.
.venv/rehearsal/%/.installed: tests/rehearsal/requirements/%.txt | $(BIN)/python
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -r $<
	@touch $@

.venv/rehearsal/agent/.installed: $(AGENT_PINS)

# Versions of the frameworks that have hooks, each set laid over the tests' own libraries.
$(FRAMEWORKS)/%/.installed: tests/hooks/requirements/%.txt | .venv/.installed
	$(BIN)/python -m venv --without-pip $(@D)
	@$(BIN)/python -c 'import site; print(site.getsitepackages()[0])' > "$$(echo $(@D)/lib/*/site-packages)/tests.pth"
	@for base in $(dir $(filter %/.installed,$^)); do $${base}bin/python -c 'import site; print(site.getsitepackages()[0])'; done > "$$(echo $(@D)/lib/*/site-packages)/base.pth"
	$(@D)/bin/python -m pip install --quiet -r $<
	@touch $@

# A set is also laid over those that it depends on. These two share a PyTorch of 5 GB.
$(FRAMEWORKS)/ultralytics-oldest/.installed: $(FRAMEWORKS)/ultralytics/.installed

# What the benchmarks compare with, kept apart from the tests' libraries.
.venv/peers/%/.installed: benchmarks/peers/%.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --upgrade --target $(@D) $(PEER_OPTIONS) -r $<
	@touch $@

.venv/peers/rl/.installed: PEER_OPTIONS = --no-deps

# The rehearsal's workers have no network, and install the runtime's and the tools' libraries from here.
$(WHEELS): cuda_farm/worker/requirements.txt cuda_farm/worker/scheduling/optuna-requirements.txt $(wildcard job_bundles/*/scripts/*tools.txt) $(PROJECT_WHEELS) | $(BIN)/python
	$(BIN)/python -m pip download --quiet --no-deps --only-binary=:all: -d $(@D) $(addprefix -r ,$^)
	$(BIN)/python -m pip download --quiet --no-deps --platform any --only-binary=:all: -d $(@D) -c $(PROJECT_WHEELS) tomli
	@touch $@

$(CONDA_TOOLS): tests/rehearsal/conda_tools.py cuda_farm/core/registry.py cuda_farm/worker/environments/images.py job_bundles/conda_build/scripts/farm_build/rattler_build.py | .venv/.installed
	$(BIN)/python -m tests.rehearsal.conda_tools
	@touch $@
