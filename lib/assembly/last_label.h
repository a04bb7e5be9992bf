/* Where the members of an array were, when the configured paths have given it no label. */
#pragma once

#include "membership/find.h"

/* A label to take their last paths from, and nothing else; or NULL. With `unlisted_too`, it also
 * reads the paths that the state folder remembers. The caller frees it. Waits. */
struct label *last_label_find(struct array *array, const struct finding *finding,
                              bool unlisted_too);
