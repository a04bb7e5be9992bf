/* Which data members are mounted read-write. These wait, and read nothing from the members. */
#pragma once

#include "membership/array.h"

/* Sets `mounted` of each data member that is open, and the array's `foreign_writes`. */
void mounts_find(struct array *array);
/* Whether it has been mounted or unmounted since then. */
bool member_mount_has_changed(const struct array *array, const struct member *member);
