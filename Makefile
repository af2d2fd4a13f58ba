# Every target sets up what it needs. The environment lives in .venv.
BIN := .venv/bin
PACKAGES := cli compiler datasets diagnostics kernels models posterior predictive sampling
SOURCES := $(sort $(shell find $(PACKAGES) -type f -not -path '*/__pycache__/*'))
# The editable install links each file, so it is made again when the list of files changes.
INSTALLED := .venv/installed-$(firstword $(shell echo $(SOURCES) | cksum))
# Without bytecode, importing PyMC takes seconds.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-statistical lint calibrate bench

demo: $(INSTALLED)
	$(BIN)/python gallery/demo.py

# Runs the lessons that have changed, and renews their pictures in gallery/README.md.
docs: $(INSTALLED)
	$(BIN)/pip install -q -r docs/requirements.txt
	$(BIN)/sphinx-build -q -W --keep-going docs build/site
	for each in docs/lessons/images/thumb/*.png; do name=$${each##*sphx_glr_}; cp "$$each" "gallery/thumbnails/$${name%_thumb.png}.png"; done
	@echo "The site is build/site/index.html"

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

test-statistical: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 -m "slow and not calibration"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(addprefix -p stickbreak.,$(PACKAGES))

calibrate: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 -m calibration

bench: $(INSTALLED) .peers
	$(BIN)/pip install -q -r benchmarks/requirements.txt
	$(BIN)/python benchmarks/mixture_ess_rate.py
	$(BIN)/python benchmarks/mixture_fit_time.py
	$(BIN)/python benchmarks/scaling_and_compile_time.py
	$(BIN)/python benchmarks/feature_latency.py
	$(BIN)/python benchmarks/group_ess_rate.py
	$(BIN)/python benchmarks/group_fit_time.py
	$(BIN)/python benchmarks/density_regression_ess_rate.py
	$(BIN)/python benchmarks/density_regression_fit_time.py
	$(BIN)/python benchmarks/edited_model_ess_rate.py
	$(BIN)/python benchmarks/topic_time_to_perplexity.py
	$(BIN)/python benchmarks/topic_fit_time.py
	$(BIN)/python benchmarks/cli_overhead.py

.peers:
	@command -v micromamba >/dev/null || { echo "The benchmarks need micromamba, to install R, NIMBLE, JAGS and gensim." >&2; exit 1; }
	micromamba create -y -q -p "$(CURDIR)/.peers" -c conda-forge r-nimble jags gensim compilers make

.venv/ready: requirements-dev.txt
	python=$$(sh .ci/find-python) && "$$python" -m venv --clear .venv
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@

$(INSTALLED): .venv/ready pyproject.toml
	$(BIN)/pip install -q --no-deps --no-build-isolation --editable . --config-settings editable_mode=strict
	rm -f .venv/installed-*
	touch $@
