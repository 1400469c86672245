# `make help` lists the targets.

BUILD ?= build
PYTHON ?= /usr/bin/python3
OPTIMIZE ?= -O2 -flto=auto -fno-plt
SANITIZERS := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

BROKER_LIBRARIES := lua5.4 yaml-0.1 libmicrohttpd jansson gnutls
CONTROL_LIBRARIES := libcurl jansson
pkg_config = $(shell pkg-config $(1) 2>/dev/null)

SOURCE_FLAGS = -std=c17 -D_GNU_SOURCE -Isrc \
	$(patsubst -I%,-isystem %,$(call pkg_config,--cflags $(BROKER_LIBRARIES) $(CONTROL_LIBRARIES)))
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla $(WERROR)
# libev's macros cast between its watcher types.
ALL_CFLAGS = $(SOURCE_FLAGS) $(WARNINGS) -g -fno-strict-aliasing -pthread $(OPTIMIZE) $(CFLAGS)
BROKER_LIBS = -lev -lm $(call pkg_config,--libs $(BROKER_LIBRARIES))

CONTROL_SOURCES := $(wildcard src/cli/moonharectl*.c)
CORE_SOURCES := $(filter-out src/cli/%,$(wildcard src/*/*.c))
BROKER_SOURCES := $(CORE_SOURCES) $(filter-out $(CONTROL_SOURCES),$(wildcard src/cli/*.c))
UNIT_SOURCES := $(wildcard tests/unit/test_*.c)
UNIT_SUPPORT := $(filter-out $(UNIT_SOURCES),$(wildcard tests/unit/*.c))
UNIT_TESTS := $(UNIT_SOURCES:%.c=$(BUILD)/%)
C_FILES := $(wildcard src/*/*.[ch] tests/*/*.[ch])
objects = $(patsubst %.c,$(BUILD)/objects/%.o,$(1))

.PHONY: all run test check sanitize bench lint format clean help
.SECONDARY:
MAKEFLAGS += --no-print-directory
JOBS = $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc))

all: $(BUILD)/moonhare $(BUILD)/moonharectl ## build the optimised binaries; installs nothing

$(BUILD)/objects/%.o: %.c Makefile
	@mkdir -p $(@D)
	@echo "  CC   $<"
	@$(CC) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

define link
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(1) -o $@
endef

$(BUILD)/moonhare: $(call objects,$(BROKER_SOURCES))
	$(call link,$(BROKER_LIBS))

$(BUILD)/moonharectl: $(call objects,$(CONTROL_SOURCES))
	$(call link,$(call pkg_config,--libs $(CONTROL_LIBRARIES)))

$(BUILD)/tests/unit/%: $(call objects,tests/unit/%.c $(UNIT_SUPPORT) $(CORE_SOURCES))
	$(call link,$(BROKER_LIBS) -lcmocka)

-include $(wildcard $(BUILD)/objects/*/*/*.d)

run: ## install what is missing, build, and start on conf/moonhare.yaml
	@conf/install-packages build
	@$(MAKE) $(JOBS) all
	@exec $(BUILD)/moonhare serve --config conf/moonhare.yaml $(ARGS)

test: ## install what is missing, build, and run all tests
	@conf/install-packages build test
	@$(MAKE) $(JOBS) all $(UNIT_TESTS)
	@$(MAKE) check

check: all $(UNIT_TESTS)
	@set -e; for test in $(UNIT_TESTS); do $$test; done
	MOONHARE_BUILD=$(BUILD) $(PYTHON) -B -m pytest tests/acceptance -q -n 4 $(ARGS)

sanitize: ## the tests under AddressSanitizer and UndefinedBehaviorSanitizer
	@MOONHARE_SANITIZE=1 $(MAKE) test BUILD=$(BUILD)/sanitize OPTIMIZE='$(SANITIZERS)'

bench: all ## the benchmark of docs/performance.md; ARGS names peers and scenarios
	tests/bench/run $(ARGS)

clean: ## remove what was built
	rm -rf $(BUILD)

help:
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 10
