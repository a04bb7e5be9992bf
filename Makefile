# make           the programs and libgpuraid, in $(BUILD); installs nothing
# make install   into $(DESTDIR)$(PREFIX); see install.mk
# make deb       Debian packages, in $(BUILD)/deb
# make demo      a whole life of an array, on sample images
# make test      unit and program tests; PROGRAM_TESTS and PYTEST_FLAGS select among the latter
# make lint      every linter, on FILES or on everything
# make fuzz      every fuzzer, for FUZZ_RUNS inputs
# make soak      the daemon under clients, kills and faults, for SOAK_SECONDS; takes SOAK_SEED
# make bench     this machine's figures, beside its peers', with charts; takes BENCH_FLAGS
# make test-system   those packages under a real systemd, in a container and in QEMU; needs root
# All but the first two first install the Debian packages that they lack, and say so.

VERSION := 0.1.0
SONAME := libgpuraid.so.0
BUILD ?= build
CFLAGS ?= -O2 -g
FUZZ_RUNS ?= 20000
SOAK_SECONDS ?= 60
PROGRAM_TESTS ?= tests/program
OBJCOPY ?= objcopy

PACKAGES := OpenCL libisal libxxhash jansson blkid mount uuid libsystemd libnbd gnutls libnl-genl-3.0
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	-Wno-format-zero-length
SANITIZE_LEVEL ?= -O1
FUZZ_LEVEL ?= -O1
# Line numbers are all that a sanitizer's report needs.
SANITIZE := -g1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
# Expanded only in recipes, so that nothing asks pkg-config before the packages are there.
PROJECT_FLAGS = -std=gnu11 -pthread -I. -Ilib -I$(BUILD) -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 \
	-DCL_TARGET_OPENCL_VERSION=120 -DGPURAID_VERSION='"$(VERSION)"' $(WARNINGS) \
	-fPIC -fno-semantic-interposition $(shell pkg-config --cflags $(PACKAGES))
LIBS = -pthread -Wl,--as-needed $(shell pkg-config --libs $(PACKAGES)) -laio -liniparser -lm
LINK = $(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@
SUBMAKE_FLAGS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

objects = $(patsubst %.c,$(BUILD)/%.o,$(1))
programs = $(patsubst %.c,$(BUILD)/%,$(wildcard $(1)))
LIB_OBJECTS := $(call objects,$(wildcard lib/*/*.c))
CODEC_OBJECTS := $(call objects,$(wildcard lib/codec/*.c))
DAEMON_OBJECTS := $(call objects,$(filter-out daemon/main.c,$(wildcard daemon/*.c daemon/*/*.c)))
CLI_OBJECTS := $(call objects,$(wildcard cli/*.c))
RIG_OBJECTS := $(call objects,$(wildcard tests/rig/*.c))
HELPERS := $(call programs,systemd/*.c udev/*.c)
UNIT_TESTS := $(call programs,tests/unit/*.c)
FUZZERS := $(call programs,tests/fuzz/*.c)
BENCH_PROGRAMS := $(BUILD)/bench/turns $(BUILD)/bench/library_turns
TEST_LIBRARIES := $(BUILD)/rig.a $(BUILD)/client.a $(BUILD)/daemon.a $(BUILD)/lib.a

.PHONY: all unit-tests fuzzers deb demo test test-sanitized test-threads test-system
.PHONY: lint run-linters fuzz soak bench clean
.SECONDARY:
.DELETE_ON_ERROR:
all: $(BUILD)/gpuraidd $(BUILD)/gpuraid $(HELPERS) $(BUILD)/libgpuraid.a $(BUILD)/libgpuraid.so
unit-tests: $(UNIT_TESTS) $(BENCH_PROGRAMS)
fuzzers: $(FUZZERS)

$(BUILD)/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(PROJECT_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

# The assembler embeds the kernels, which the compiler's dependency lists do not see.
$(BUILD)/lib/engine/kernels.o: $(wildcard kernels/*.cl)

# The codec and what it uses, as one object whose only global names are the public ones.
$(BUILD)/libgpuraid.o: $(CODEC_OBJECTS) $(BUILD)/lib.a
	$(LD) -r $^ -o $@
	$(OBJCOPY) --wildcard --keep-global-symbol='gpuraid_*' $@

# It is never unloaded, since a thread that a hung driver holds may return to it at any time.
$(BUILD)/libgpuraid.so: $(BUILD)/libgpuraid.o
	$(LINK) -shared -Wl,-soname,$(SONAME),-z,nodelete
	ln -sf libgpuraid.so $(BUILD)/$(SONAME)

$(BUILD)/libgpuraid.a: $(BUILD)/libgpuraid.o
$(BUILD)/lib.a: $(LIB_OBJECTS)
$(BUILD)/daemon.a: $(DAEMON_OBJECTS)
$(BUILD)/client.a: $(call objects,$(wildcard systemd/client/*.c))
$(BUILD)/rig.a: $(RIG_OBJECTS)
$(BUILD)/%.a:
	@rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/gpuraidd: $(BUILD)/daemon/main.o $(BUILD)/daemon.a $(BUILD)/lib.a
	$(LINK)

$(BUILD)/gpuraid: $(CLI_OBJECTS) $(BUILD)/daemon.a $(BUILD)/lib.a
	$(LINK)

$(HELPERS): %: %.o $(BUILD)/client.a $(BUILD)/daemon.a $(BUILD)/lib.a
	$(LINK)

$(BUILD)/bench/turns: $(call objects,bench/turns.c bench/peer.c) $(BUILD)/daemon.a $(BUILD)/lib.a
	$(LINK)

$(BUILD)/bench/library_turns: %: %.o $(BUILD)/daemon.a $(BUILD)/lib.a
	$(LINK)

$(UNIT_TESTS): %: %.o $(TEST_LIBRARIES)
	$(LINK) -lcmocka $(WRAPPED:%=-Wl,--wrap=%)

$(BUILD)/tests/unit/codec: WRAPPED := malloc calloc aligned_alloc ec_init_tables

$(FUZZERS): %: %.o $(BUILD)/tests/rig/specimen.o $(BUILD)/daemon.a $(BUILD)/lib.a
	$(LINK) -fsanitize=fuzzer

install: all
include install.mk

# On a copy, because dpkg-buildpackage writes in the tree and beside it.
deb:
	@scripts/install-packages build deb
	rm -rf $(BUILD)/deb
	mkdir -p $(BUILD)/deb/source
	cp -R Makefile install.mk README.md CHANGELOG.md LICENSE cli completion conf daemon debian \
		docs examples kernels lib systemd udev $(BUILD)/deb/source
	cd $(BUILD)/deb/source && env -u MAKEFLAGS -u BUILD dpkg-buildpackage --build=binary --no-sign
	@ls $(BUILD)/deb/*.deb

demo:
	@scripts/install-packages build opencl
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all
	@scripts/demo $(BUILD)

test:
	@scripts/install-packages build test
	@$(MAKE) $(SUBMAKE_FLAGS) all unit-tests
	scripts/test $(BUILD) $(PROGRAM_TESTS) $(PYTEST_FLAGS)

test-sanitized:
	@$(MAKE) --no-print-directory test BUILD=$(BUILD)/sanitized CFLAGS='$(SANITIZE_LEVEL) $(SANITIZE)'

test-threads:
	@scripts/install-packages build test
	@$(MAKE) $(SUBMAKE_FLAGS) all BUILD=$(BUILD)/threads \
		CFLAGS='$(SANITIZE_LEVEL) -g1 -fsanitize=thread'
	scripts/test-programs $(BUILD)/threads $(PROGRAM_TESTS) $(PYTEST_FLAGS)

test-system: deb
	@scripts/install-packages system test
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all
	scripts/test-programs $(BUILD) tests/program/slow_start.py
	tests/system/run $(BUILD)

lint:
	@scripts/install-packages build lint
	@$(MAKE) --no-print-directory run-linters

run-linters:
	@LINT_FLAGS='$(subst ',,$(PROJECT_FLAGS))' scripts/lint $(FILES)

fuzz:
	@scripts/install-packages build fuzz
	@$(MAKE) $(SUBMAKE_FLAGS) fuzzers BUILD=$(BUILD)/fuzz CC=clang \
		CFLAGS='$(FUZZ_LEVEL) $(SANITIZE) -fsanitize=fuzzer-no-link'
	scripts/fuzz $(BUILD)/fuzz $(FUZZ_RUNS)

soak:
	@scripts/install-packages build test
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all
	/usr/bin/python3 tests/soak/run.py $(BUILD) $(SOAK_SECONDS) $(SOAK_SEED)

bench:
	@scripts/install-packages build bench
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all $(BENCH_PROGRAMS)
	/usr/bin/python3 bench/run.py $(BUILD) $(BENCH_FLAGS)

clean:
	rm -rf $(BUILD)

-include $(wildcard $(BUILD)/*/*.d $(addprefix $(BUILD)/,daemon/*/*.d lib/*/*.d systemd/*/*.d tests/*/*.d))
