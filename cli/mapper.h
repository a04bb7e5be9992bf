/* Asks device-mapper where a device lies. Sysfs names what is below it, but gives no offset. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* True if `device` is one unbroken slice of `below`, as an open LUKS volume is. Needs root. */
bool mapper_offset(dev_t device, dev_t below, uint64_t *offset);
