/*
 * Stamps: a file's size, times and inode, which show whether it has been written to. A stamp moves
 * when a write begins, and not at all for most writes through a mapping. So it proves nothing while
 * someone has the file open for writing. Loop thread only.
 */
#pragma once

#include "policy/policy.h"

/* Asks about a data member that is open only for reading. If it has a writer, its differences are
 * unknown until a stamp is taken with none. Waits. */
void writers_find(struct array *array, const struct member *member);
void writers_find_all(struct array *array);
/* Puts the member's stamp in the label in memory. Only after writers_find(). */
void stamp_record(struct array *array, const struct member *member);
/* Whether a data member is on the very disk that last matched the records, and not on a copy. */
bool member_is_stamped_disk(const struct array *array, const struct member *member);

/* And its size or mtime is not the original's, so it may have been edited as well. */
bool member_is_edited_copy(const struct array *array, const struct member *member);

/* Of a data member, from the last stat of its disk. */
enum trust member_trust(const struct array *array, const struct member *member);

/* Whether a file may have been written to since `member->stamp` was taken. Waits. */
bool member_has_moved(const struct member *member);

/* Waits until any further write to the file would change its stamp. */
void member_await_mtime_tick(struct array *array, const struct member *member);
