/*
 * An NBD export has no identity, and many URIs can lead to it, or to a local disk. So before
 * targets are written to, the metadata devices get a mark for a moment, in a page that no label
 * uses. A mark that shows on another disk proves that the two are one.
 */
#include "format/heartbeat.h"
#include "job/target.h"
#include "membership/former.h"

struct probe {
    struct disk *disk;
    const char *name;
    bool may_mark, marked;
    uint8_t before[PAGE_BYTES];
};

/* A crash can leave the mark, and a blank disk would then need --wipe to go on being rebuilt. */
static bool may_mark_target(const struct targets *targets, const struct member *member)
{
    const struct job_request *request = &targets->job->request;

    for (unsigned i = 0; i < targets->count; i++)
        if (targets->items[i].disk == member->metadev)
            return request->kind == JOB_CREATE || request->wipe[member->path];
    return false;
}

static unsigned list_probes(const struct targets *targets, struct probe *probes)
{
    const struct array *array = targets->job->array;
    unsigned count = 0;

    FOR_EACH_PATH (array, member) {
        struct disk *metadev = member->metadev;

        if (metadev && metadev->open)
            probes[count++] = (struct probe){
                .disk = metadev,
                .name = member->name,
                .may_mark = metadev->writable && metadev->info.stamp.size >= LABEL_AREA_BYTES &&
                            (member->active || member->spare || may_mark_target(targets, member))};
        if (member->disk != metadev && member->disk->open)
            probes[count++] = (struct probe){.disk = member->disk, .name = member->name};
    }
    /* A successor is no member's disk yet. */
    for (const struct target *target = targets->items; target < targets->items + targets->count;
         target++)
        if (target->disk->open &&
            target->disk == member_successor(array, &array->members[target->member->index]))
            probes[count++] = (struct probe){.disk = target->disk, .name = "the new disk"};
    return count;
}

/* A disk that cannot be read or written is left for the job to find. */
static int compare_marks(struct job *job, struct probe *probes, unsigned count)
{
    uint64_t page[PAGE_BYTES / sizeof(uint64_t)] = {loop_random(job->loop) | 1}, nonce = page[0];

    for (unsigned n = 0; n < count; n++)
        probes[n].marked =
            probes[n].may_mark && !disk_read_page(probes[n].disk, probes[n].before, MARK_OFFSET);
    for (page[1] = 0; page[1] < count; page[1]++)
        if (probes[page[1]].marked)
            disk_write_page(probes[page[1]].disk, page, MARK_OFFSET, false);
    for (unsigned n = 0; n < count; n++)
        if (!disk_read_page(probes[n].disk, page, MARK_OFFSET) && page[0] == nonce &&
            page[1] != n && page[1] < count)
            return job_fail(job, "%s (%s) is the same disk as %s; give each its own",
                            probes[n].name, probes[n].disk->path, probes[page[1]].name);
    return 0;
}

int targets_refuse_remote_aliases(struct targets *targets)
{
    bool remote = false;

    FOR_EACH_PATH (targets->job->array, member)
        remote |= path_is_remote(targets->job->array->spec.path[member->path]) ||
                  path_is_remote(member->disk->path) ||
                  (member->metadev && path_is_remote(member->metadev->path));
    if (!remote || !targets->count)
        return 0;

    struct probe *probes = NEW(struct probe, 2 * (size_t)targets->job->array->paths + 1);
    unsigned count = list_probes(targets, probes);
    int result = compare_marks(targets->job, probes, count);

    for (unsigned n = 0; n < count; n++)
        if (probes[n].marked &&
            !disk_write_page(probes[n].disk, probes[n].before, MARK_OFFSET, false))
            disk_flush(probes[n].disk);
    free(probes);
    return result;
}
