#include "policy/foreign.h"

#include "membership/counters.h"

#define LOOKS 8
#define LOOK_GAP (5 * MILLISECOND)

/* Our count is taken first, since more of our writes may end while the kernel's is on its way. */
static struct write_count look(struct array *array, const struct member *member)
{
    const struct disk_counters *ours = &array->counters->disks[member->path];
    uint64_t own = ours->written_bytes;
    struct disk_info now;

    if (!member->disk->info.can.count_writes || disk_look_open(member->disk, &now))
        return (struct write_count){0};
    return (struct write_count){.sequence = now.traffic.sequence,
                                .foreign = (int64_t)(now.traffic.written - own),
                                .own = own,
                                .errors = ours->errors};
}

/* The kernel counts a write of ours a moment before we do, so a look can only overstate the foreign
 * writes. It is exact if a later look finds that neither count has moved. Stops early at a count
 * that is no higher than `enough`. */
static struct write_count lowest_count(struct array *array, const struct member *member,
                                       int64_t enough)
{
    struct write_count last = look(array, member), lowest = last;

    for (unsigned n = 1; n < LOOKS && lowest.sequence && lowest.foreign > enough; n++) {
        loop_wait(array->loop, NULL, loop_now(array->loop) + LOOK_GAP);

        struct write_count now = look(array, member);

        now.exact = now.own == last.own && now.foreign == last.foreign;
        if (now.exact)
            return now;
        lowest = now.foreign < lowest.foreign ? now : lowest;
        last = now;
    }
    return lowest;
}

struct write_count foreign_count(struct array *array, const struct member *member)
{
    return lowest_count(array, member, INT64_MIN);
}

/* The kernel's count includes our writes that failed, and those to the disk's other partitions. */
enum foreign foreign_evidence(struct array *array, const struct member *member)
{
    const struct disk_info *info = &member->disk->info;
    struct write_count then = guarded_of(array, member->index)->verified;

    if (!info->can.count_writes)
        return EVIDENCE_NONE;

    struct write_count now = lowest_count(array, member, then.foreign);

    if (!now.sequence || now.sequence != then.sequence)
        return EVIDENCE_WEAK;
    if (now.foreign <= then.foreign)
        return EVIDENCE_NONE;
    return now.exact && now.errors == then.errors && info->whole == info->stamp.inode
               ? EVIDENCE_SURE
               : EVIDENCE_WEAK;
}
