/*
 * A member's key can name a new disk before the member has moved there. The member then stays on
 * its former disk, which the configuration no longer lists: the one at the label's last path, if it
 * still has the member's identity. The disk that the key names is its successor, and only a move
 * writes to that.
 *
 * A copy of an array has the original's labels, and so its last paths. It must never reach the
 * original's disks. So a former disk is looked for only if every member that is here is where the
 * label has it, and one of these holds:
 *
 * - the job at hand is the operator's order to move that member;
 * - the label has noted such an order, for the path that the key names;
 * - this process was serving the member from that disk when the key was changed;
 * - the state folder says that this configuration last had the array at just the label's paths, and
 *   the member was in. A copy's own configuration has never listed the original's paths, and one
 *   that was edited to list a copy has the copy's paths noted as soon as its labels are read.
 *
 * The last two show only that the key has changed, and not why. The new disk may be meant to undo
 * an edit, or the old one may have been put to another use. So without an order a member stays only
 * if its old disk shows no edit. A sync can take in another disk for a data member that is not
 * exported, so the key of such a member must also name nothing, or a blank.
 *
 * Loop thread only.
 */
#pragma once

#include "membership/array.h"

/* These five do not wait. NULL unless the member is on its former disk. */
struct disk *member_successor(const struct array *array, const struct member *member);
/* Whether the member is out since its former disk has gone away, and only the operator can say
 * that the disk is unchanged. */
bool former_is_passed_over(const struct array *array, const struct member *member);
/* Whether some key of the configuration has this path. */
bool path_is_configured(const struct array *array, const char *path);
/* Whether this process has served or recalled any member's disk. */
bool formers_are_known(const struct array *array);
/* Whether a move has left an unfinished copy of this member, which has no label, on the disk. */
bool disk_has_half_copy(const struct array *array, const struct member *member,
                        const struct disk *disk);

/*
 * The steps of an assembly. Each changes which disks the next array_reset() gives the members, and
 * those that return a bool say whether it has changed any.
 */
/* Back to the configured disks. Does not wait. */
void formers_set_aside(struct array *array);
/* Once those have been examined: whether a key has changed, and nothing here looks like a copy of
 * the array that `label` describes. Waits. */
bool formers_may_be_recalled(const struct array *array, const struct label *label);
/* If so, and the state folder has the label's paths: lets the next call look there. This holds for
 * as long as the process runs, since a disk may be late. Does not wait. */
void formers_recall(struct array *array, const struct label *label);
/* Then: takes the former disks of the members that were not found. `label`
 * has the last paths; with NULL, it only lets go of those that it had. Waits. */
bool formers_take(struct array *array, const struct label *label, const bool *movers);
/* Once the former disks have been examined too: gives up those that hold no member, or that may not
 * stay as they are `edited`, which is by column. Waits. */
bool formers_drop_unfit(struct array *array, const bool *edited, const bool *movers);

/* Whether the next call is worth making. Waits, but reads nothing. */
bool former_may_be_back(const struct array *array, const struct member *member);
/* For a member that is out of an online array: its former disk if that is there and may catch up,
 * or else the configured one, so that it can be rebuilt. Waits. */
void former_reconsider(struct array *array, const struct member *member);
/* Before the labels get the members' present paths, after which a copy no longer shows as one: a
 * copy forgets the last paths of its members that are out. Waits. */
void formers_disown(struct array *array);
