# make         builds the CPU platform, and the kernels for each GPU vendor whose compiler is found
# make demo    runs the main job on an example
# make test    runs the tests
# make bench   times each job beside its peers; BENCH="hash compare" picks some
# make lint    runs ruff and mypy

PYTHON ?= python3
CXXFLAGS ?= -O2 -Wall -Wextra -Wno-missing-field-initializers
MAKEFLAGS += --no-builtin-rules -j$(shell nproc)
.DELETE_ON_ERROR:
ifneq ($(filter clean,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif
.PHONY: all demo test bench lint clean

NATIVE := pyhip/_native
BUILD_KERNELS := $(PYTHON) tools/build_kernels.py
PLATFORMS := $(shell $(BUILD_KERNELS) platforms)

# The package carries the sources too, to compile users' kernels, and its own on other GPUs.
SOURCES := $(addprefix $(NATIVE)/,$(shell find hipkern -type f))
CPU_RUNTIME := $(NATIVE)/cpu/libhipcpu.so
CPU_OBJECTS := $(patsubst hipkern/cpu/%.cpp,build/runtime/%.o,$(wildcard hipkern/cpu/*.cpp))
NAMES := $(patsubst hipkern/%.hip,%,$(wildcard hipkern/*.hip))
# No GPU runs a kernel whose file is named *_host.hip.
kernels_for = $(foreach platform,$1,$(patsubst %,$(NATIVE)/$(platform)/%.co.xz,\
	$(if $(filter cpu,$(platform)),$(NAMES),$(filter-out %_host,$(NAMES)))))
KERNELS := $(call kernels_for,$(PLATFORMS))

# What is left of sources that were renamed or deleted would otherwise reach the wheel.
CURRENT := $(SOURCES) $(CPU_RUNTIME) $(call kernels_for,cpu amd nvidia)
STALE := $(filter-out $(CURRENT),$(shell find $(NATIVE) -type f 2>/dev/null))

all: $(SOURCES) $(CPU_RUNTIME) $(KERNELS)
	@rm -f $(STALE)
	@$(BUILD_KERNELS) report $(PLATFORMS)

$(SOURCES): $(NATIVE)/%: %
	@mkdir -p $(@D) && cp $< $@

# Hidden symbols and -Bsymbolic keep this library and a real libamdhip64 in the same process apart.
build/runtime/%.o: hipkern/cpu/%.cpp
	@mkdir -p $(@D) && echo "compiling $@"
	@$(CXX) -std=c++17 $(CXXFLAGS) -fPIC -fvisibility=hidden -Ihipkern/cpu/include -MMD -MP -c $< -o $@

$(CPU_RUNTIME): $(CPU_OBJECTS)
	@mkdir -p $(@D) && echo "linking $@"
	@$(CXX) $(LDFLAGS) -shared -pthread -Wl,-soname,$(@F),-Bsymbolic,--no-undefined $^ -ldl -o $@

define kernel_rule
$(NATIVE)/$1/%.co.xz: $(NATIVE)/hipkern/%.hip $(addprefix pyhip/runtime/compilers/,toolchain.py $2) | $(SOURCES) $3
	@mkdir -p $$(@D) build/$1 && echo "compiling $$@"
	@$(BUILD_KERNELS) $1 $$< $$@ build/$1/$$*.d
endef
$(eval $(call kernel_rule,cpu,gcc.py,$(CPU_RUNTIME)))
$(eval $(call kernel_rule,amd,clang.py))
$(eval $(call kernel_rule,nvidia,nvcc.py))
-include $(wildcard build/*/*.d)

# A Python that already has what the tests need is used as it is. Any other gets a .venv.
HAS_PACKAGES := import importlib.util as u; print(all(map(u.find_spec, "numpy flatbuffers pytest xdist".split())))
ifeq ($(shell $(PYTHON) -c '$(HAS_PACKAGES)'),True)
RUN := PYTHONPATH=. $(PYTHON)
else
RUN := PYTHONPATH=. .venv/bin/python
ENVIRONMENT := .venv/ready
endif

REQUIREMENTS := import configparser as c; p = c.ConfigParser(); p.read("setup.cfg"); \
	print(p["options"]["install_requires"], p["options.extras_require"]["test"])

.venv/ready: setup.cfg
	$(PYTHON) -m venv .venv
	@$(PYTHON) -c '$(REQUIREMENTS)' > .venv/requirements.txt
	.venv/bin/python -m pip install --quiet --disable-pip-version-check -r .venv/requirements.txt
	@touch $@

# The kernels of graphs take most of the build, and the demo needs none.
demo: $(filter %/copy.co.xz %/hash.co.xz %/compare.co.xz %/timer.co.xz,$(KERNELS)) $(ENVIRONMENT)
	@$(RUN) examples/demo.py

test: all $(ENVIRONMENT)
	$(RUN) -m pytest -n auto

bench: all $(ENVIRONMENT)
	@$(RUN) -m tools.benchmarks $(BENCH)

lint:
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

clean:
	rm -rf build $(NATIVE)
