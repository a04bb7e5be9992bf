/*
 * A rebuild normally marks its target in the labels, so that a half-built file is never taken for
 * an edited one. Here no label can be written, so the file itself has to show that:
 *
 * - It stays short until every other block is durable. A sync refuses a file that has shrunk.
 * - It ends with the mtime of the last sync. Its lost blocks, which no record lists, then count as
 *   unknown differences, and a sync takes those in only when it is told to.
 *
 * A difference on a block device is always unknown, so a device needs neither. Status knows a new
 * one from the device of the last sync, and asks for a sync.
 */
#include "job/read_only.h"

#include "membership/member.h"

static int refuse(struct job *job)
{
    return job_refuse(job, ADVISE_WRITABLE_PARITY, NULL, READ_ONLY_TEXT(job->array));
}

static int refuse_in_place(struct job *job, const struct member *member)
{
    return job_refuse(job, ADVISE_MOVE_ASIDE, member,
                      "while parity is read-only, %s (%s) cannot be restored in place",
                      member->name, member->disk->path);
}

/* A repair would move a file's mtime, and no label could say that this was no edit. */
static int check_repair(struct job *job)
{
    if (!memchr(job->request.named, true, sizeof job->request.named))
        return refuse(job);
    FOR_EACH_MEMBER (job->array, member) {
        if (!job->request.named[member->index])
            continue;
        if (!is_bare_data(job->array, member))
            return refuse(job);
        if (member->disk->info.can.resize)
            return refuse_in_place(job, member);
    }
    return 0;
}

/* A job that nobody asked for would be due again at once, since its end cannot be noted. */
int read_only_check_job(struct job *job)
{
    enum job_kind kind = job->request.kind;

    if (!job->array->view->read_only || kind == JOB_CREATE || kind == JOB_RELEASE)
        return 0;
    if (job->unattended || !(kind == JOB_DIFF || kind == JOB_REBUILD || kind == JOB_SCRUB))
        return refuse(job);
    if (kind == JOB_SCRUB && job->request.repair && check_repair(job))
        return -1;
    if (log_needs_recovery(job->array))
        job_warn(job, "a sync was cut short and cannot be finished, so the rows that it was "
                      "changing may show as damaged or lost");
    return 0;
}

int read_only_check_targets(struct targets *targets, bool readmits)
{
    struct job *job = targets->job;

    if (!job->array->view->read_only)
        return 0;
    if (readmits)
        return refuse(job);
    for (const struct target *target = targets->items; target < targets->items + targets->count;
         target++) {
        const struct disk *disk = target->disk;

        if (!is_bare_data(job->array, target->member))
            return refuse(job);
        if (disk->open && disk->info.can.resize && disk->info.stamp.size >= target->need &&
            (target->own || job->request.wipe[target->member->path]))
            return refuse_in_place(job, target->member);
    }
    return 0;
}

static uint64_t last_row(const struct array *array, const struct member *member)
{
    return (MAX(member->extent, 1) - 1) / array->label->block_size;
}

void read_only_hold_back(struct stripe *stripe, const struct member *member,
                         struct last_blocks *held)
{
    const struct array *array = stripe->array;
    size_t size = array->label->block_size;
    unsigned c = member->index;

    for (unsigned i = 0; array->view->read_only && i < stripe->count; i++) {
        struct cell *block = stripe_cell(stripe, i, c);

        if (stripe_record(stripe, i)[c].state != BLOCK_GOOD)
            tally_lose(array, stripe->lost, c, stripe_row(stripe, i));
        if (!member->disk->info.can.resize || stripe_row(stripe, i) != last_row(array, member) ||
            !block->to_write)
            continue;
        free(held->bytes[c]);
        held->bytes[c] = memcpy(NEW(uint8_t, size), stripe_cell(stripe, i, c)->bytes, size);
        block->to_write = false;
    }
}

static int write_last_block(struct array *array, const struct member *member, const uint8_t *block)
{
    size_t size = array->label->block_size;
    uint64_t row = last_row(array, member);
    uint8_t *bytes = memcpy(arena_take_surely(array->env->metadata, size), block, size);
    int result = disk_write(member->disk, bytes, row * size, member_bytes(array, member, row));

    arena_give(array->env->metadata, bytes, size);
    return result;
}

int read_only_finish(struct job *job, const struct member *member, const struct last_blocks *held)
{
    struct array *array = job->array;

    if (!array->view->read_only || !member->disk->info.can.resize)
        return 0;

    const uint8_t *block = held->bytes[member->index];
    int result = block ? write_last_block(array, member, block) : 0;

    if (!result)
        result = disk_restamp(member->disk, member->extent, entry_of(array, member)->stamp.mtime);
    if (!result)
        result = disk_flush(member->disk);
    return result ? job_fail_write(job, member, result) : 0;
}

void last_blocks_free(struct last_blocks *held)
{
    for (unsigned c = 0; c < MAX_DATA; c++)
        free(held->bytes[c]);
}
