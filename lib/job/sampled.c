#include "job/sampled.h"

#include "job/pass.h"
#include "job/shape.h"
#include "layout/geometry.h"
#include "membership/blank.h"
#include "membership/quorum.h"
#include "membership/transitions.h"
#include "policy/guard.h"

#include <inttypes.h>

static int refuse(struct job *job, const struct member *member)
{
    return job_refuse(job, ADVISE_CHECK_PATH_OR_ADD_WIPE, member,
                      "%s (%s) passed for blank, but holds something else", member->name,
                      member->disk->path);
}

static int read_from(struct job *job, const struct member *member, uint64_t offset)
{
    struct disk *disk = member->disk;
    struct zeros_scan scan = {offset, .end = geometry_label_offset(1, disk->info.stamp.size)};
    uint64_t done_before = job->done_bytes;
    int zeros = 1;

    job->total_bytes += scan.end - MIN(offset, scan.end);
    while (zeros == 1 && scan.offset < scan.end) {
        int64_t began = loop_now(job->loop);

        zeros = disk_scan_zeros(job->array->env, disk, &scan);
        job->done_bytes = done_before + MIN(scan.offset, scan.end) - offset;
        if (job->paused ? shape_rest(job, began) : shape_check(job, NULL))
            return -1;
    }
    if (zeros < 0)
        return job_fail(job, "cannot read %s (%s): %s; use another disk", member->name, disk->path,
                        strerror(-zeros));
    return zeros ? 0 : refuse(job, member);
}

int sampled_read_target(struct job *job, const struct target *target)
{
    if (job->request.wipe[target->member->path] || !(target->sampled || target->member->sampled))
        return 0;
    return read_from(job, target->member, target->own ? LABEL_AREA_BYTES : 0);
}

static bool is_unread(const struct job *job, const struct member *member)
{
    return entry_of(job->array, member)->flags & ENTRY_SAMPLED && !job->request.wipe[member->path];
}

void sampled_describe(struct job *job)
{
    FOR_EACH_MEMBER (job->array, member)
        if (is_unread(job, member))
            job_act(job,
                    "read the unused part of %s (%s), of %" PRIu64
                    " bytes in all, since it has only been sampled; --wipe %s skips that, and "
                    "keeps the member's data",
                    member->name, member->disk->path, member->disk->info.stamp.size, member->name);
}

static int visit(struct pass *pass, struct stripe *stripe)
{
    const struct member *occupied;

    return guard_unwritten(stripe, &occupied)
               ?: occupied ? refuse(pass->job, occupied)
                           : shape_check(pass->job, NULL);
}

/* A disk that has since been enlarged had its second label about here. */
static uint64_t tail_of(const struct array *array, const struct member *member)
{
    return round_up(geometry_metadev_bytes(array->label, entry_of(array, member)) + SLACK_BYTES +
                        LABEL_AREA_BYTES + array->label->chunk_size,
                    MIB);
}

int sampled_read_members(struct job *job)
{
    struct array *array = job->array;
    struct pass pass = {
        .job = job, .end = pass_rows(array), .unrecorded_too = true, .visit = visit};
    bool any = false;

    FOR_EACH_MEMBER (array, member)
        if (!is_unread(job, member))
            member_change(array, member, ON_GUARD_LIFTED);
        else if (read_from(job, member, tail_of(array, member)))
            return -1;
        else
            any = true;
    if (!any)
        return 0;
    if (pass_run(&pass) || shape_check(job, NULL))
        return -1;
    guard_give_up(array);
    return labels_commit(array);
}
