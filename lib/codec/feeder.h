/*
 * The thread that feeds a codec's device. After the opening it makes every call into the driver, so
 * a driver that hangs holds up only that thread. The functions here are for the codec's caller.
 */
#pragma once

#include "codec/call.h"
#include "engine/device.h"

struct feeder;
struct pin;

/* Takes over `device`. NULL, with the device closed, if it cannot be set up. */
struct feeder *feeder_new(struct device *device);
/* Every call must have been waited for. Frees every pin, at once or when a hung driver returns. */
void feeder_free(struct feeder *feeder);

const char *feeder_name(const struct feeder *feeder);
/* NULL until the device has failed, hung or been caught. */
const char *feeder_why_dropped(const struct feeder *feeder);
/* The device is dropped once it has been waited for, and has finished nothing, for this long. */
void feeder_set_timeout(struct feeder *feeder, int64_t timeout);

/* The feeder has `call`, which must have some bytes, until feeder_wait() returns. */
void feeder_submit(struct feeder *feeder, struct call *call);
/* Returns once the call is done or the device is dropped. Either way `call->done` is final, and
 * nothing will write to the call's outputs again. A hung device may yet read direct inputs. */
void feeder_wait(struct feeder *feeder, const struct call *call);

/* Page-aligned memory that the device can reach. NULL if the device gives none. */
struct pin *feeder_pin(struct feeder *feeder, size_t bytes);
uint8_t *pin_memory(const struct pin *pin);
/* Does not wait. The memory stays mapped for as long as a hung device might read it. */
void feeder_unpin(struct feeder *feeder, struct pin *pin);
