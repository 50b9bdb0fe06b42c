# PYTHON, if set, is an interpreter to use instead of the version in .python-version.
PYTHON ?=
VENV ?= .venv
BIN := $(VENV)/bin
# Secondary environments for the tests; see test/support/interpreters.py.
LEGACY := $(VENV)/legacy
KILTED := $(VENV)/kilted
PIP_INSTALL := -m pip --disable-pip-version-check install --quiet
PACKAGE_FILES := pyproject.toml setup.py CMakeLists.txt $(wildcard msg/* srv/* action/* interfaces/*/msg/* interfaces/*/srv/*)

# Installs each listed version that passes the filter $(1) into its own directory in the target's environment.
# TensorRT 10 has no wheels for Python 3.14.
define install_tensorrt_bindings
for version in $$($(1) test/inference/tensorrt-versions.txt); do \
    $(@D)/bin/python $(PIP_INSTALL) --no-deps --upgrade --target $(@D)/tensorrt-bindings/$$version \
        tensorrt-cu12-bindings==$$version || exit; \
done
endef

.PHONY: sim test test-tools test-packages lint format benchmark config FORCE

sim: $(VENV)/installed
	@exec $(BIN)/sonic sim $(ARGS)

test: test-packages lint test-tools
	$(BIN)/pytest -q -n 3 --dist worksteal $(ARGS)

test-tools: $(VENV)/test-tools $(LEGACY)/installed $(KILTED)/installed

test-packages:
	@scripts/install_test_packages

lint: $(VENV)/test-tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

format: $(VENV)/test-tools
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

benchmark: $(VENV)/test-tools
	$(BIN)/python -m benchmarks $(ARGS)

config: $(VENV)/installed
	$(BIN)/python -c "from sonic_ros.launching.settings import format_default_parameter_file; \
	print(format_default_parameter_file(), end='')" > config/sonic.yaml

# create_venv leaves an environment of the requested version unmodified, so these trigger no rebuild.
$(VENV)/pyvenv.cfg: FORCE
	@scripts/create_venv $(@D) $$(cat .python-version) $(PYTHON)

$(LEGACY)/pyvenv.cfg: $(VENV)/pyvenv.cfg FORCE
	@scripts/create_venv $(@D) 3.10

$(KILTED)/pyvenv.cfg: $(VENV)/pyvenv.cfg FORCE
	@scripts/create_venv $(@D) "" $(BIN)/python

$(VENV)/installed: $(VENV)/pyvenv.cfg $(PACKAGE_FILES)
	@echo "Installing into $(VENV) and compiling the ROS messages; this takes a few minutes, once."
	@$(BIN)/python $(PIP_INSTALL) --editable .
	@touch $@

$(VENV)/test-tools: $(VENV)/installed test/requirements.txt $(wildcard test/inference/*.txt)
	$(BIN)/python $(PIP_INSTALL) -r test/requirements.txt
	$(call install_tensorrt_bindings,grep -v '^10\.')
	@touch $@

# After the main install, since both write sonic_ros.egg-info.
$(LEGACY)/installed: $(LEGACY)/pyvenv.cfg $(PACKAGE_FILES) test/requirements-legacy.txt \
		test/inference/tensorrt-versions.txt | $(VENV)/installed
	$(@D)/bin/python $(PIP_INSTALL) --no-compile --editable . -r test/requirements-legacy.txt
	$(call install_tensorrt_bindings,grep '^10\.')
	@touch $@

# Only ROS is installed here. The .pth file appends the main environment for the other libraries; pip and
# CMake must not find its Jazzy packages.
$(KILTED)/installed: SITE_PACKAGES = -c "import site; print(site.getsitepackages()[0])"
$(KILTED)/installed: $(KILTED)/pyvenv.cfg test/requirements-kilted.txt $(wildcard interfaces/unitree_hg/msg/*)
	rm -rf $(@D)/build $(@D)/lib/python*/site-packages/main_environment.pth
	$(@D)/bin/python $(PIP_INSTALL) --no-compile -r test/requirements-kilted.txt
	export AMENT_PREFIX_PATH=$(abspath $(@D)) CMAKE_PREFIX_PATH=$(abspath $(@D)) && \
	$(@D)/bin/cmake -S interfaces/unitree_hg -B $(@D)/build -DBUILD_TESTING=OFF \
	    -DCMAKE_INSTALL_PREFIX=$(abspath $(@D)) -DPython3_EXECUTABLE=$(abspath $(@D))/bin/python > /dev/null && \
	$(@D)/bin/cmake --build $(@D)/build --parallel $$(nproc) --target install > /dev/null
	$(BIN)/python $(SITE_PACKAGES) > $$($(@D)/bin/python $(SITE_PACKAGES))/main_environment.pth
	@touch $@
