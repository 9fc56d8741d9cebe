# The guest programs that `airlock lab grade` runs: labs/NAME/probe.c becomes $(BUILD)/labs/NAME.

LAB_PROBES := $(patsubst labs/%/probe.c,$(BUILD)/labs/%,$(wildcard labs/*/probe.c))

.PHONY: lab-probes
lab-probes: $(LAB_PROBES)

# Linked where no other program is, so that a breakpoint on watch() stops only the probe.
$(LAB_PROBES): $(BUILD)/labs/%: labs/%/probe.c labs/probe.h labs/build.mk $(USER_HEADERS)
	@mkdir -p $(@D)
	$(USER_CC) $(USER_CFLAGS) $(USER_LDFLAGS) -Wl,-Ttext-segment=0x30000000 -Iuser -Ilabs -o $@ $<
