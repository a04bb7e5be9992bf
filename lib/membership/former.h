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
 * - this process was serving the member from that disk when the key was changed.
 *
 * Loop thread only.
 */
#pragma once

#include "membership/array.h"

/* These four do not wait. NULL unless the member is on its former disk. */
struct disk *member_successor(const struct array *array, const struct member *member);
/* Whether some key of the configuration has this path. */
bool path_is_configured(const struct array *array, const char *path);
/* Whether this process has served any member from a disk. */
bool formers_were_served(const struct array *array);
/* Whether a move has left an unfinished copy of this member, which has no label, on the disk. */
bool disk_has_half_copy(const struct array *array, const struct member *member,
                        const struct disk *disk);

/*
 * The steps of an assembly. Each changes which disks the next array_reset() gives the members, and
 * those that return a bool say whether it has changed any.
 */
/* Back to the configured disks. Does not wait. */
void formers_set_aside(struct array *array);
/* Once those have been examined: takes the former disks of the members that were not found. `label`
 * has the last paths; with NULL, it only lets go of those that it had. Waits. */
bool formers_take(struct array *array, const struct label *label, const bool *movers);
/* Once the former disks have been examined too: gives up those that hold no member. Waits. */
bool formers_drop_strangers(struct array *array);

/* For a member that is out of an online array: its former disk if that is there, so that it can
 * catch up, or else the configured one, so that it can be rebuilt. Waits. */
void former_reconsider(struct array *array, const struct member *member);
/* Before the labels get the members' present paths, after which a copy no longer shows as one: a
 * copy forgets the last paths of its members that are out. Waits. */
void formers_disown(struct array *array);
