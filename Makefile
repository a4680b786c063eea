# `make run` and `make test` do all set-up themselves, virtual environment included.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
IN_PARALLEL := -n auto --maxprocesses 8 --dist worksteal
PHOTO := from matplotlib import cbook; print(cbook.get_sample_data("grace_hopper.jpg", False))

.PHONY: run test test-lowest test-reference test-models test-peers test-peers-frameworks
.PHONY: test-peers-vision test-peers-engines test-peers-aarch64 lint bench

run: $(VENV)/installed-plot
	@mkdir -p out
	$(BIN)/resize-tvm verify "$$($(BIN)/python -c '$(PHOTO)')" \
		--size 300x256 --mode bilinear --antialias -o out/grace_hopper.png

test: $(VENV)/installed-test
	$(BIN)/python -m pytest $(IN_PARALLEL) $(ARGS)

CORE := tests/test_resize2d.py tests/reference tests/project/test_stored_formats.py \
	$(addprefix tests/runtime/,test_arrays.py test_interpolate.py test_resize.py) \
	$(addprefix tests/preprocess/,test_preprocess.py test_pillow_images.py) \
	$(addprefix tests/commands/,test_cli.py test_files.py) tests/frontends/test_import_onnx.py

# The core of the suite on the oldest Python and the lowest versions that pyproject.toml allows.
test-lowest: $(VENV)/lowest/installed
	$(VENV)/lowest/bin/python -m pytest $(IN_PARALLEL) $(CORE) $(ARGS)

# uv finds or downloads a Python by its version, or takes the path of one.
OLDEST_PYTHON ?= $(if $(shell command -v micromamba),$(VENV)/python3.10/bin/python,3.10)

$(VENV)/python3.10/bin/python: | $(BIN)/pip
	micromamba create --quiet --yes --prefix $(abspath $(VENV))/python3.10 -c conda-forge python=3.10

$(VENV)/lowest/installed: pyproject.toml | $(BIN)/pip $(filter $(VENV)/%,$(OLDEST_PYTHON))
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) $(VENV)/lowest
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest --resolution lowest-direct \
		--editable ".[test-lowest]"
	@touch $@

# Downloads about 250 MB of weights from Hugging Face, and tunes a U-Net for many minutes.
test-models: $(VENV)/installed-test $(VENV)/installed-test-models
	$(BIN)/python -m pytest --pretrained -s tests/pretrained $(ARGS)

# topi_ref as installed on its own, with the oldest NumPy that it supports and no TVM.
test-reference:
	$(PYTHON) -m venv --clear $(VENV)/reference
	$(VENV)/reference/bin/pip install --quiet 'numpy==1.26.*' './topi_ref[bfloat16]' 'pytest>=8' \
		hypothesis==6.179.0
	$(VENV)/reference/bin/pytest tests/reference $(ARGS)

# Runs libraries that are too large for `make test` and compares results. Each has its own venv.
test-peers: test-peers-frameworks test-peers-vision test-peers-engines test-peers-aarch64

# Links a whole model with TVM's aarch64 runtime. It needs g++-aarch64-linux-gnu and qemu-user.
test-peers-aarch64: $(VENV)/installed-test
	$(BIN)/python -m pytest tests/peers/test_aarch64.py $(ARGS)

# TensorFlow, JAX and TFLite, about 2 GB. The quick suite uses their recorded results. To record again:
# `PYTHONPATH=. .venv/frameworks/bin/python tests/support/peers.py`.
test-peers-frameworks:
	$(PYTHON) -m venv $(VENV)/frameworks
	$(VENV)/frameworks/bin/pip install --quiet 'pytest>=8' 'tensorflow-cpu==2.22.*' 'jax==0.10.*' \
		'ai-edge-litert==2.4.*' tflite hypothesis
	$(VENV)/frameworks/bin/python -m pytest tests/peers/test_frameworks.py $(ARGS)

# Compares Preprocess with torchvision, timm and Hugging Face, and repeats the torch tests on a newer torch.
test-peers-vision: $(VENV)/vision/installed
	$(VENV)/vision/bin/python -m pytest tests/peers/test_vision.py tests/peers/test_transforms.py \
		tests/reference/test_ref_torch.py tests/runtime/test_interpolate.py \
		tests/frontends/test_torch_library.py $(ARGS)

# The stock engines with only topi_ref beside them: the release of TVM before our pin, our pin, and
# three runtimes. $(call beside,FOLDER,PACKAGES) makes one such environment and tests in it.
beside = $(PYTHON) -m venv $(VENV)/$(1) && \
	$(VENV)/$(1)/bin/pip install --quiet ./topi_ref 'pytest>=8' onnx $(2) && \
	$(VENV)/$(1)/bin/pytest --noconftest tests/peers/test_engines.py $(ARGS)

test-peers-engines:
	$(call beside,tvm-0.26,apache-tvm==0.26.0 apache-tvm-ffi==0.1.14.post1)
	$(call beside,tvm-0.27,apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post1)
	$(call beside,runtimes,'openvino==2026.*' 'tract==0.23.*' 'MNN==3.6.*')

$(VENV)/vision/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)/vision
	$(VENV)/vision/bin/pip install --quiet --editable ".[test-peers-vision]"
	@touch $@

lint: $(VENV)/installed-test $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed-bench
	$(BIN)/resize-tvm bench $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# A stamp file records each extra that is installed. The tests and the benchmark compare bytes with
# one torch release, which is installed first so that no other dependency chooses a different one.
$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(if $(filter test bench,$*),$(BIN)/pip install --quiet torch==2.13.0)
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
