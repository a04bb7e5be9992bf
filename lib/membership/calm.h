/*
 * A shard works on an array only while it is calm: online, whole, and with no change to its members
 * under way. So code on a shard never meets a member that is out, rebuilding, slow or mirrored, and
 * never has a label to write. If the calm ends while a request is on a shard, the request goes on
 * in the main thread before it runs again.
 */
#pragma once

#include "membership/array.h"

/* Does not wait. */
bool array_is_calm(const struct array *array);
