/*
 * A volume may write to both files while they are compared. So a page is copied only if neither
 * side has moved since the last look, and it is done only when both sides are seen to be equal.
 */
#include "membership/mirror_copy.h"

#include "device/run.h"
#include "format/record.h"
#include "layout/geometry.h"
#include "membership/member.h"
#include "membership/mirror.h"
#include "membership/room.h"

#include <errno.h>
#include <xxhash.h>

#define STEP_PAGES 128
#define MOST_ROUNDS 100

/* Some pages of both files. */
struct step {
    struct array *array;
    const struct member *member;
    struct disk *mirror;
    uint64_t offset;
    unsigned pages;
    bool done[STEP_PAGES], copied[STEP_PAGES];
    uint64_t last_seen[STEP_PAGES]; /* a checksum of both sides */
};

static void read_pages(const struct step *step, struct disk *disk, uint8_t *bytes, bool *readable)
{
    bool whole = !disk_read(disk, bytes, step->offset, step->pages * PAGE_BYTES);

    for (size_t page = 0; page < step->pages; page++)
        readable[page] = whole || !disk_read(disk, bytes + page * PAGE_BYTES,
                                             step->offset + page * PAGE_BYTES, PAGE_BYTES);
}

/* 0 for a page that is outside the tables. */
static unsigned intact_records(const struct step *step, uint64_t offset, const uint8_t *bytes)
{
    const struct label *label = step->array->label;
    const struct entry *entry = entry_of(step->array, step->member);
    uint64_t table = geometry_page_offset(label, entry, 1, 0) - entry->records_offset;

    if (offset < entry->records_offset || offset >= entry->records_offset + RECORD_COPIES * table)
        return 0;
    return records_intact(label, (offset - entry->records_offset) % table / PAGE_BYTES, bytes);
}

/* Rot in the metadata device's records is not spread to the mirror: a repair repairs it from
 * there. */
static bool is_done(const struct step *step, size_t page, const uint8_t *own, const uint8_t *other)
{
    uint64_t offset = step->offset + page * PAGE_BYTES;

    return !memcmp(own, other, PAGE_BYTES) ||
           intact_records(step, offset, other) > intact_records(step, offset, own);
}

/* Returns whether every page is done. */
static bool play_round(struct step *step)
{
    struct array *array = step->array;
    size_t length = step->pages * PAGE_BYTES;
    uint8_t *own = arena_take_surely(array->env->metadata, 2 * length), *other = own + length;
    bool own_read[STEP_PAGES], other_read[STEP_PAGES];
    struct group group = {.io = &array->env->io};
    struct run run = {&group, step->mirror, &step->mirror->mirror_error, .writing = true};

    read_pages(step, step->member->metadev, own, own_read);
    read_pages(step, step->mirror, other, other_read);
    for (size_t page = 0, at = 0; page < step->pages; page++, at += PAGE_BYTES) {
        step->done[page] |=
            !own_read[page] || (other_read[page] && is_done(step, page, own + at, other + at));
        if (step->done[page])
            continue;

        uint64_t seen = XXH3_64bits_withSeed(
            own + at, PAGE_BYTES, other_read[page] ? XXH3_64bits(other + at, PAGE_BYTES) : 0);

        if (!array->view->online || seen == step->last_seen[page]) {
            run_add(&run, own + at, step->offset + at, PAGE_BYTES);
            step->copied[page] = true;
        }
        step->last_seen[page] = seen;
    }
    run_end(&run);
    group_wait(&group);
    arena_give(array->env->metadata, own, 2 * length);
    if (memchr(own_read, false, step->pages) && !disk_answers(array, step->member->metadev))
        step->mirror->mirror_error = -EIO;
    return !memchr(step->done, false, step->pages);
}

static uint64_t copy_step(struct step *step)
{
    uint64_t copied = 0;

    for (unsigned round = 0; !step->mirror->mirror_error && !play_round(step); round++) {
        if (round == MOST_ROUNDS)
            step->mirror->mirror_error = -EIO;
        /* A write that has landed on one side only would pass for a difference, or hide one. */
        if (step->array->view->online) {
            disk_drain(step->member->metadev);
            disk_drain(step->mirror);
        }
    }
    for (unsigned page = 0; page < step->pages; page++)
        copied += step->copied[page];
    return copied;
}

static bool copy_areas(struct array *array, const struct member *member, const struct area *areas,
                       size_t count, uint64_t *written, bool (*stop)(const void *arg),
                       const void *arg)
{
    struct disk *mirror = mirror_of(array, member)->disk;

    for (const struct area *area = areas; area < areas + count; area++)
        for (uint64_t at = area->start; at < area->end && !mirror->mirror_error;
             at += STEP_PAGES * PAGE_BYTES) {
            if (array->view->suspended || (stop && stop(arg)))
                return false;
            *written += copy_step(
                &(struct step){array, member, mirror, at,
                               .pages = (unsigned)MIN(STEP_PAGES, (area->end - at) / PAGE_BYTES)});
        }

    int result = disk_flush(mirror);

    mirror->mirror_error = mirror->mirror_error ?: result;
    return true;
}

static struct area log_area(const struct array *array)
{
    return (struct area){LOG_OFFSET, LOG_OFFSET + array->label->log_bytes};
}

bool mirror_copy(struct array *array, const struct member *member, uint64_t *written,
                 bool (*stop)(const void *arg), const void *arg)
{
    const struct entry *entry = entry_of(array, member);
    struct area areas[] = {
        log_area(array),
        {entry->records_offset, geometry_page_offset(array->label, entry, RECORD_COPIES, 0)},
        copies_area_of(array, member),
    };

    disk_drain(member->metadev);
    return copy_areas(array, member, areas, COUNT_OF(areas), written, stop, arg);
}

/* A crash can leave an entry in only one of the two logs. Recovery goes by the metadata device's,
 * so after a second crash the mirror must tell the same story. */
void mirrors_level_logs(struct array *array)
{
    struct area log = log_area(array);
    uint64_t written = 0;

    FOR_EACH_METADEV (array, member) {
        if (!mirror_in_step(array, member))
            continue;
        if (mirror_of(array, member)->unsettled)
            copy_areas(array, member, &log, 1, &written, NULL, NULL);
        member->metadev->mirror_stands_in = true;
    }
}
