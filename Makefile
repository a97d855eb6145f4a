# Each target does its own set-up: system packages, a virtual environment, and the build.

PYTHON ?= python3
VENV := .venv
export PYTHON
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

PIP := $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt
C_FILES := $(wildcard native/*.h native/*/*.[ch] tests/native/*.[ch] benchmarks/*.c)

.PHONY: demo test lint format wheel test-packaging fuzz soak bench setup clean

demo: setup
	$(VENV)/bin/uringpipe probe
	$(VENV)/bin/python examples/imagenet_datapipe.py

test: setup $(VENV)/torchdata-0.11 $(VENV)/older-frameworks $(VENV)/torchvision $(VENV)/timm $(VENV)/older-vision
	scripts/system-packages.sh test
	scripts/test-servers.sh
	scripts/test-native.sh
	PYTHONPATH=$(CURDIR)/$(VENV)/torchdata-0.11 $(VENV)/bin/pytest -q -n 2 -m torchdata
	PYTHONPATH=$(CURDIR)/$(VENV)/older-frameworks $(VENV)/bin/pytest -q -n 2 -p no:huggingface_hub \
		tests/integrations -m 'not torchdata' -k 'not other_ways or dataset'
	PYTHONPATH=$(CURDIR)/$(VENV)/torchvision:$(CURDIR)/$(VENV)/timm OMP_NUM_THREADS=1 \
		$(VENV)/bin/pytest -q -n 2 -m torchvision tests/vision tests/pipes/test_image_folder_pipe.py tests/test_docs.py tests/remote/test_jobs.py
	PYTHONPATH=$(CURDIR)/$(VENV)/older-vision OMP_NUM_THREADS=1 \
		$(VENV)/bin/pytest -q -n 2 -k 'not draws' tests/vision/test_recipe_t*.py
	$(VENV)/bin/pytest -q -n 3 --dist worksteal -m 'not torchvision'

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/clang-format --dry-run --Werror $(C_FILES)

format: setup
	$(VENV)/bin/ruff format .
	$(VENV)/bin/clang-format -i $(C_FILES)

wheel: $(VENV)/tools
	rm -rf dist build/wheel
	$(VENV)/bin/python -m build --outdir build/wheel \
		$(foreach name,LIBURING ISAL LIBJPEG,-Ccmake.define.URINGPIPE_$(name)=ON)
	$(VENV)/bin/auditwheel repair --wheel-dir dist build/wheel/*.whl
	cp build/wheel/*.tar.gz dist

test-packaging: wheel $(VENV)/torchvision
	scripts/test-packaging.sh $(WAYS)

fuzz: $(VENV)/tools
	scripts/system-packages.sh fuzz
	scripts/fuzz.sh

soak: setup
	scripts/test-servers.sh
	$(VENV)/bin/python tests/soak.py

bench: setup $(VENV)/torchvision $(VENV)/timm
	scripts/system-packages.sh bench
	scripts/test-servers.sh
	$(PIP) scikit-image scikit-learn tfrecord
	PYTHONPATH=benchmarks/readers $(VENV)/bin/python benchmarks/run.py --install \
		$(or $(PARTS),--chart docs/benchmark.png)

setup: $(VENV)/built

$(VENV)/tools: constraints.txt requirements-dev.txt
	scripts/system-packages.sh
	$(PYTHON) -m venv $(VENV)
	$(PIP) --requirement requirements-dev.txt
	touch $@

$(VENV)/built: $(VENV)/tools pyproject.toml CMakeLists.txt $(wildcard native/*.* native/*/*.*)
	$(PIP) --no-build-isolation --editable '.[vision,parquet,plot]' \
		--config-settings=build-dir=build/python \
		$(foreach name,LIBURING ISAL LIBJPEG WERROR,--config-settings=cmake.define.URINGPIPE_$(name)=ON)
	touch $@

# The tests also run against the torchdata that has nodes in place of datapipes.
$(VENV)/torchdata-0.11: | $(VENV)/tools
	$(VENV)/bin/python -m pip install --quiet --no-deps --target $@ torchdata==0.11.0

# And against older releases of the training frameworks, which resume in other ways.
$(VENV)/older-frameworks: | $(VENV)/tools
	$(VENV)/bin/python -m pip install --quiet --no-deps --target $@ lightning==2.4.0 \
		accelerate==1.12.0 transformers==4.57.1 tokenizers==0.22.1 huggingface_hub==0.36.0

# Other packages import torchvision if they find it, and beside the CPU build of torch that fails.
# So only its own tests see it. Where there is no such wheel, they skip.
$(VENV)/torchvision: | $(VENV)/tools
	-$(VENV)/bin/python -m pip install --quiet --no-deps --only-binary :all: --target $@ torchvision==0.28.0

$(VENV)/timm: | $(VENV)/tools
	$(VENV)/bin/python -m pip install --quiet --no-deps --target $@ timm==1.0.32

# Recipes are also tested against releases from early 2024. Only their Python is used, so a wheel
# for another Python serves.
$(VENV)/older-vision: | $(VENV)/tools
	$(VENV)/bin/python -m pip install --quiet --no-deps --only-binary :all: --python-version 3.11 \
		--target $@ torchvision==0.17.2 timm==0.9.16

clean:
	rm -rf $(VENV) build dist
