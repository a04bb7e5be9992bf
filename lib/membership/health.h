/*
 * Members that are in service, but cannot be counted on. A suspect one has had a wrong block, so it
 * may have more until a whole scrub has looked. A failing one does not keep what is written to it,
 * or keeps giving errors, and is to be replaced. Both are still read, since checksums decide what
 * is used, but each counts as a loss. The flags reach the disks with the next write of the labels.
 * Nothing here waits.
 */
#pragma once

#include "membership/array.h"

/* `cause` completes "it is failing, since ...". */
void member_flag_failing(struct array *array, const struct member *member, const char *cause);
/* A read has failed on a member that answers otherwise. Too many in a short time flag it. */
void member_note_read_error(struct array *array, const struct member *member);
/* Something other than a scrub has found the member wrong at `row`. */
void member_flag_suspect(struct array *array, const struct member *member, uint64_t row);
/* A repairing scrub has found so many of its blocks damaged. Many, time after time, flag it. */
void member_note_repaired(struct array *array, const struct member *member, uint64_t damaged);
/* A scrub has read all of the member, and found it `faultless` or not. */
void member_note_scrubbed(struct array *array, const struct member *member, bool faultless);

/* Its rebuild, which could overwrite only zeros, was given up, and the same disk is still there. */
bool member_is_occupied(const struct array *array, const struct member *member);
/* Likewise, but it is an exported member's own disk. */
bool member_is_occupied_by_edit(const struct array *array, const struct member *member);
/* A rebuild with --wipe was killed, and left no mtime to show that nobody has written to the file
 * since. One that is absent may be a file. Ask before the rebuild goes on. */
bool member_wipe_has_lapsed(const struct array *array, const struct member *member);
bool member_is_failing(const struct array *array, const struct member *member);
bool member_is_suspect(const struct array *array, const struct member *member);
/* Either of the two. */
bool member_is_unreliable(const struct array *array, const struct member *member);
unsigned members_unreliable(const struct array *array);
unsigned members_suspect(const struct array *array);
/* A standby that a grow has left behind. A spare that is a file is extended when it is needed. */
bool standby_is_too_small(const struct array *array, const struct member *standby);
/* Whether a member may be put on it, if it is a spare or blank. */
bool standby_is_free(const struct array *array, const struct member *standby);
/* A labelled spare that a move has not failed on, or NULL. */
const struct member *spare_for_move(const struct array *array);

void spare_note_move(struct array *array, const struct member *standby, bool failed);
