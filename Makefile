# `make` builds the programs into $(BUILD) and installs nothing.

VERSION := 0.1.0
BUILD ?= build
CFLAGS ?= -O2 -g

PACKAGES := OpenCL libisal libxxhash jansson blkid uuid libsystemd
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla
PROJECT_FLAGS := -std=gnu11 -pthread -I. -Ilib -I$(BUILD) -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 \
	-DCL_TARGET_OPENCL_VERSION=120 -DGPURAID_VERSION='"$(VERSION)"' $(WARNINGS) \
	$(shell pkg-config --cflags $(PACKAGES))
LIBS := -pthread -Wl,--as-needed $(shell pkg-config --libs $(PACKAGES)) -laio -liniparser -lm

objects = $(patsubst %.c,$(BUILD)/%.o,$(1))
LIB_OBJECTS := $(call objects,$(wildcard lib/*/*.c))
DAEMON_OBJECTS := $(call objects,$(filter-out daemon/main.c,$(wildcard daemon/*.c)))
CLI_OBJECTS := $(call objects,$(wildcard cli/*.c))
RIG_OBJECTS := $(call objects,$(wildcard tests/rig/*.c))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c))

.PHONY: all unit-tests lint clean
.SECONDARY:
all: $(BUILD)/gpuraidd $(BUILD)/gpuraid
unit-tests: $(UNIT_TESTS)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(PROJECT_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

# The assembler embeds the kernels, which the compiler's dependency lists do not see.
$(BUILD)/lib/engine/kernels.o: $(wildcard kernels/*.cl)

$(BUILD)/lib.a: $(LIB_OBJECTS)
$(BUILD)/daemon.a: $(DAEMON_OBJECTS)
$(BUILD)/rig.a: $(RIG_OBJECTS)
$(BUILD)/%.a:
	rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/gpuraidd: $(BUILD)/daemon/main.o $(BUILD)/daemon.a $(BUILD)/lib.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(BUILD)/gpuraid: $(CLI_OBJECTS) $(BUILD)/daemon.a $(BUILD)/lib.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(UNIT_TESTS): %: %.o $(BUILD)/rig.a $(BUILD)/daemon.a $(BUILD)/lib.a
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -lcmocka -o $@

lint:
	@LINT_FLAGS='$(subst ',,$(PROJECT_FLAGS))' scripts/lint $(FILES)

clean:
	rm -rf $(BUILD)

-include $(wildcard $(BUILD)/*/*.d $(BUILD)/*/*/*.d)
