/* Where the members of an array were, before the configuration was changed. */
#pragma once

#include "membership/find.h"

/* A label to take their last paths from, and nothing else; or NULL. With `unlisted_too`, it also
 * reads the paths that the state folder remembers. The caller frees it. Waits. */
struct label *last_label_find(struct array *array, const struct finding *finding,
                              bool unlisted_too);
/* Whether every key that could lead to a label of an inplace array names a blank disk. One that is
 * absent or unreadable may have newer labels than any that the state folder leads to. Waits. */
bool last_label_is_unrivalled(const struct array *array);
/* Whether the state folder has the last path of every member that the label has in. Waits. */
bool last_label_was_seen(struct array *array, const struct label *label);
