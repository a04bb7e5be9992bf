/* Makes room on the parity members for more rows. */
#include "job/steps.h"
#include "layout/geometry.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/room.h"
#include "membership/transitions.h"

#include <errno.h>
#include <inttypes.h>

int grow_check(struct job *job, uint64_t rows)
{
    FOR_EACH_PARITY (job->array, member) {
        uint64_t need;
        const struct disk *disk = disk_too_small(job->array, member, rows, &need);

        if (disk)
            return job_fail(
                job,
                "%s (%s) is too small for the data: it has %" PRIu64 " bytes and needs %" PRIu64
                "; what was protected still is. Move it to a larger disk, or shrink the data",
                member->name, disk->path, disk->info.stamp.size, need);
    }
    return 0;
}

static int refuse_growth(struct job *job, const struct member *member, const struct disk *disk,
                         uint64_t size, int error)
{
    return job_refuse(job, ADVISE_MAKE_ROOM, NULL,
                      "cannot grow %s (%s) to %" PRIu64 " bytes: %s; what was protected still is",
                      member->name, disk->path, size, strerror(-error));
}

/* Those with a meta file: all of them, or none. */
static int extend_bare_parity(struct job *job, uint64_t bytes)
{
    uint64_t old_sizes[MAX_COLUMNS];
    bool grown[MAX_COLUMNS] = {0};

    FOR_EACH_PARITY (job->array, member) {
        if (!member->active || (old_sizes[member->index] = member->disk->info.stamp.size) >= bytes)
            continue;

        int result = disk_extend(member->disk, bytes);

        grown[member->index] = !result;
        if (!result)
            continue;
        FOR_EACH_PARITY (job->array, other)
            if (grown[other->index])
                disk_undo_extend(other->disk, old_sizes[other->index]);
        return refuse_growth(job, member, member->disk, bytes, result);
    }
    return 0;
}

static int extend_parity(struct job *job, uint64_t rows)
{
    struct array *array = job->array;
    struct metadev_growth growth = {.array = array, .all_or_none = true};

    FOR_EACH_PARITY (array, member) {
        struct entry entry = entry_grown(array, member, rows);
        uint64_t bytes = geometry_metadev_bytes(array->label, &entry);

        if (member->active && member->metadev->info.stamp.size < bytes)
            growth.sizes[member->index - array->k] = bytes + SLACK_BYTES;
    }
    parity_grow_metadevs(&growth);
    FOR_EACH_PARITY (array, member) {
        unsigned parity = member->index - array->k;

        if (growth.errors[parity])
            return refuse_growth(job, member, member->metadev, growth.sizes[parity],
                                 growth.errors[parity]);
    }
    return extend_bare_parity(job, rows * array->label->block_size);
}

/* A page that cannot be read becomes a damaged one, which a scrub repairs from its copies. */
static int copy_pages(struct array *array, struct disk *metadev, uint64_t from, uint64_t to,
                      size_t length)
{
    uint8_t *bytes = arena_take_surely(array->env->metadata, length);
    bool whole = disk_read(metadev, bytes, from, length) == 0;

    for (size_t at = 0; !whole && at < length; at += PAGE_BYTES)
        if (disk_read(metadev, bytes + at, from + at, PAGE_BYTES) && !metadev->dead)
            memset(bytes + at, 0, PAGE_BYTES);

    int result = disk_write(metadev, bytes, to, length);

    arena_give(array->env->metadata, bytes, length);
    return result || whole || disk_answers(array, metadev) ? result : -EIO;
}

static int copy_records(struct array *array, const struct member *member, const struct entry *to)
{
    const struct label *label = array->label;
    uint64_t pages = divide_up(label->recorded_rows, records_per_page(label));
    int result = 0;

    for (unsigned copy = 0; copy < RECORD_COPIES; copy++)
        for (uint64_t page = 0; !result && page < pages; page += ZONE_PAGES)
            result = copy_pages(array, member->metadev,
                                geometry_page_offset(label, entry_of(array, member), copy, page),
                                geometry_page_offset(label, to, copy, page),
                                MIN(ZONE_PAGES, pages - page) * PAGE_BYTES);
    return result ? result : disk_flush(member->metadev);
}

int grow(struct job *job, uint64_t rows)
{
    struct array *array = job->array;
    struct faults faults = {0};
    bool moves = false;

    if (extend_parity(job, rows))
        return -1;
    FOR_EACH_PARITY (array, member)
        moves |= entry_of(array, member)->capacity < rows;
    /* The second label goes to the new end before anything can land on the old one. */
    if ((moves && labels_commit(array)) || copies_make_way(job, rows))
        return -1;
    if (!moves)
        return 0;
    FOR_EACH_PARITY (array, member) {
        struct entry entry = entry_grown(array, member, rows);

        if (member->active && entry_of(array, member)->capacity < rows)
            faults.metadev[member->index] = copy_records(array, member, &entry);
    }
    if (faults_fail_members(array, &faults))
        return -1;
    FOR_EACH_PARITY (array, member) {
        const struct entry *entry = entry_of(array, member);

        if (!member->active)
            continue;
        /* New rows will lie on the old records, which would pass for a stranger's bytes. */
        if (entry->capacity < rows && member->metadev == member->disk)
            member_change(array, member, ON_GUARD_LIFTED);
        member_note_grown(array, member, rows);
    }
    return labels_commit(array);
}
