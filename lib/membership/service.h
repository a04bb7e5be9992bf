/*
 * Starting to write, going online and offline, and taking members out. Calls that return an int
 * wait, and give -1 once the array is suspended. Loop thread only.
 */
#pragma once

#include "membership/array.h"

/* Before the first write since the assembly: leaves the absent metadata devices behind, durably. */
int array_begin_writes(struct array *array);

/* Sets `serving` for each member that can be, and notes that the others miss writes from now on. */
void array_go_online(struct array *array);
/* The journal has been replayed. From now on it counts, and only we may write to the members. */
int array_commit_online(struct array *array);
/* The running volume takes in a direct edit, so what a client has cached from before is wrong. */
void array_note_kept_edit(struct array *array);
/* Everything is in place, so the next start needs no journal. */
int array_commit_offline(struct array *array);
void array_go_offline(struct array *array);
/* Nothing was written while it was absent, so it gets back its entry from before. */
void member_excuse_absence(struct array *array, const struct member *member,
                           const struct label *before);

/* A read has shown that the member has hung or died, in an offline array. No label changes, since a
 * member that is only read misses nothing. */
void member_lose(struct array *array, const struct member *member);
/* `error` is from opening it for writing. */
void member_note_unwritable(struct array *array, const struct member *member, int error);
/* For the operator. In an array with no quorum, it confirms that an absent member is gone. */
int member_take_out(struct array *array, const struct member *member);
