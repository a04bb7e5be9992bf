/* The model's state folder: a saver that keeps sets in memory, and now and then has no room. */
#pragma once

#include "tests/rig/model.h"

struct keeper *keeper_new(struct model *model);
void keeper_free(struct keeper *keeper);
struct saver *keeper_saver(struct keeper *keeper);
/* Whether some set has those bytes of that data member. They must lie within one page. */
bool keeper_holds(const struct keeper *keeper, unsigned column, uint64_t offset,
                  const uint8_t *bytes, size_t length);
