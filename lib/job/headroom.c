#include "job/headroom.h"

#include "membership/listed.h"

#include <inttypes.h>

/* For each sparse member: a step of the job, the journal, and as much again for the clients. */
#define HEADROOM (192 * MIB)

static bool is_sparse(const struct disk *disk)
{
    return disk->open && disk->info.sparse;
}

/* A new disk takes part until the widening has begun, and is a member from then on. */
static bool is_at_risk(const struct array *array, const struct member *member,
                       const struct disk *written)
{
    if (!is_sparse(member->disk))
        return false;
    if (member->index >= array->columns)
        return !written && !array->label->widening.stage && member_waits(array, member);
    return !written || (member->disk != written && share_a_filesystem(member->disk, written));
}

static uint64_t reserve_for(struct file_room room)
{
    return MIN(room.holes, HEADROOM);
}

/* `written` is NULL for all; if not, it gets no more than `ahead` bytes from the job. */
static int check(struct job *job, struct disk *written, uint64_t ahead)
{
    struct array *array = job->array;
    struct file_room rooms[MAX_PATHS] = {0};

    FOR_EACH_PATH (array, member)
        if (is_at_risk(array, member, written))
            rooms[member->index] = disk_find_room(member->disk);
    FOR_EACH_PATH (array, member) {
        struct file_room own = rooms[member->index];

        if (!own.holes || (written && ahead <= own.free / 2))
            continue;

        uint64_t need = written ? reserve_for(disk_find_room(written)) : 0;

        FOR_EACH_PATH (array, other)
            if (share_a_filesystem(other->disk, member->disk))
                need += reserve_for(rooms[other->index]);
        if (own.free < need)
            return job_refuse(job, ADVISE_MAKE_ROOM_AND_REPEAT, NULL,
                              "%s (%s) is sparse, and its filesystem has %" PRIu64
                              " bytes free; with less than %" PRIu64 ", this job could fill it",
                              member->name, member->disk->path, own.free, need);
    }
    return 0;
}

int headroom_check_all(struct job *job)
{
    return job->array->layout->thin ? check(job, NULL, 0) : 0;
}

int headroom_check_beside(const struct pass *pass, struct disk *disk)
{
    const struct array *array = pass->job->array;

    if (!is_sparse(disk) || !(array->layout->thin || array->view->online))
        return 0;
    return check(pass->job, disk, pass->meter.ahead / pass->row_bytes * array->label->block_size);
}
