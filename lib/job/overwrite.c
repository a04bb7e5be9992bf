#include "job/overwrite.h"

#include "layout/geometry.h"
#include "membership/access.h"
#include "membership/health.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "stripe/repair.h"

#include <errno.h>
#include <inttypes.h>

#define PAGE_TRIES 8

static bool is_due(const struct repair *repair, const struct block *block)
{
    (void)repair;
    return block->cell->to_write;
}

static struct repair *choose(struct stripe *stripe)
{
    struct repair *repair = repair_new(stripe);

    repair_choose(repair, is_due);
    return repair;
}

/* Reads what it can of a block that has given an error, into `bytes`. A disk that gives some of the
 * pages may be failing at random, so the others get more tries. */
static void read_pages(const struct block *block, uint8_t *bytes, bool *readable)
{
    uint64_t pages = divide_up(block->length, PAGE_BYTES);
    bool any = false;

    memset(readable, false, pages);
    for (unsigned round = 0; round < (any ? PAGE_TRIES : 1); round++)
        for (uint64_t page = 0; page < pages; page++) {
            readable[page] =
                readable[page] || !disk_read(block->member->disk, bytes + page * PAGE_BYTES,
                                             block->offset + page * PAGE_BYTES, PAGE_BYTES);
            any |= readable[page];
        }
}

/* An edit may lie beside a bad sector. Returns how many extents it has filled in. */
static unsigned list_readable_pages(struct job *job, const struct block *block, uint8_t *bytes,
                                    struct saved_extent *extents)
{
    bool readable[MAX_BLOCK_SIZE / PAGE_BYTES];
    unsigned count = 0;

    read_pages(block, bytes, readable);
    for (uint64_t at = 0; at < block->length; at += PAGE_BYTES)
        if (readable[at / PAGE_BYTES])
            extents[count++] = (struct saved_extent){
                block->offset + at, MIN(PAGE_BYTES, block->length - at), bytes + at};
    if (count * PAGE_BYTES < block->length && !job->unsaved[block->column]) {
        job->unsaved[block->column] = true;
        job_warn(job, "parts of %s cannot be read, so what they held is not saved",
                 block->member->name);
    }
    return count;
}

int overwrite_save(struct job *job, struct stripe *stripe, const struct member *member,
                   struct error *error)
{
    if (job->request.no_save)
        return 0;

    struct repair *repair = choose(stripe);
    struct saved_extent *extents =
        NEW(struct saved_extent, stripe->count * (job->array->label->block_size / PAGE_BYTES));
    unsigned count = 0;

    for (unsigned i = 0; i < stripe->count; i++) {
        struct block block = repair_block(repair, i, member->index);

        if (*block.disk && block.cell->presence == PRESENCE_READ)
            extents[count++] = (struct saved_extent){block.offset, block.length, block.cell->bytes};
        else if (*block.disk)
            count += list_readable_pages(job, &block, stripe_spare(stripe, 0, i), extents + count);
    }

    int result = member->disk->dead ? error_fail(error, "it %s", dead_cause(member->disk))
                                    : saved_keep(job->array, member, extents, count, error);

    free(extents);
    repair_free(repair);
    return result;
}

static int refuse_foreign(struct job *job, const struct member *member, uint64_t offset)
{
    return job_refuse(job, ADVISE_CHECK_PATH_OR_WIPE, member,
                      "%s (%s) holds something else at offset %" PRIu64 ", which was left as it is",
                      member->name, member->disk->path, offset);
}

/* A power cut can tear a write between any two sectors. A page that cannot be read holds nothing
 * that anyone could lose. */
static int guard_block(struct job *job, const struct block *block, uint8_t *found)
{
    bool readable[MAX_BLOCK_SIZE / PAGE_BYTES];

    if (!block->found)
        read_pages(block, found, readable);
    for (uint64_t at = 0; at < block->length; at += SECTOR_BYTES) {
        uint64_t length = MIN(SECTOR_BYTES, block->length - at);

        if ((block->found || readable[at / PAGE_BYTES]) && !is_all_zeros(found + at, length) &&
            memcmp(found + at, block->cell->bytes + at, length) != 0)
            return refuse_foreign(job, block->member, block->offset + at);
    }
    return 0;
}

int overwrite_guard(struct job *job, struct stripe *stripe, const struct member *member)
{
    struct repair *repair = choose(stripe);
    unsigned count = repair_read(repair, member->index, NULL);
    int result = 0;

    for (const struct block *block = repair->blocks; !result && block < repair->blocks + count;
         block++)
        result = guard_block(job, block, stripe_spare(stripe, 0, block->i));
    /* A read that has hung may yet land in the spare column, which the next member's check uses. */
    if (!result && member->disk->dead && member_may_write(job->array, member)) {
        repair->faults.blocks[member->index] = -ETIMEDOUT;
        result = is_bare_data(job->array, member) ? job_fail_write(job, member, -ETIMEDOUT) : faults_fail_members(job->array, &repair->faults) ?: -EAGAIN;
    }
    repair_free(repair);
    return result;
}

static bool is_own_page(const struct label *label, uint64_t page, const uint8_t *bytes)
{
    struct block_record blocks[MAX_COLUMNS];
    uint64_t txn, per_page = records_per_page(label);

    for (uint64_t row = page * per_page; row < (page + 1) * per_page; row++)
        if (record_decode(label, row, bytes + record_offset(label, row), &txn, blocks))
            return true;
    return false;
}

int overwrite_guard_records(struct job *job, const struct record_hold *zone,
                            const struct member *member, uint64_t first_row)
{
    struct array *array = job->array;
    unsigned per_page = records_per_page(array->label);
    uint64_t first = divide_up(MAX(zone->first, first_row), per_page), end = zone->end / per_page;
    int result = 0;

    if (first >= end || member->metadev != member->disk)
        return 0;

    size_t length = (end - first) * PAGE_BYTES;
    uint8_t *bytes = arena_take_surely(array->env->metadata, length);

    for (unsigned copy = 0; !result && copy < RECORD_COPIES; copy++) {
        uint64_t offset = geometry_page_offset(array->label, entry_of(array, member), copy, first);
        bool whole = !disk_read(member->metadev, bytes, offset, length);

        for (size_t at = 0; !result && at < length; at += PAGE_BYTES)
            if ((whole || !disk_read(member->metadev, bytes + at, offset + at, PAGE_BYTES)) &&
                !is_all_zeros(bytes + at, PAGE_BYTES) &&
                !is_own_page(array->label, first + at / PAGE_BYTES, bytes + at))
                result = refuse_foreign(job, member, offset + at);
    }
    arena_give(array->env->metadata, bytes, length);
    return result;
}

int overwrite_blocks(struct job *job, struct stripe *stripe)
{
    struct array *array = job->array;
    struct repair *repair = choose(stripe);

    if (repair->count)
        repair_write(repair);
    FOR_EACH_PARITY (array, member)
        repair->faults.blocks[member->index] = repair->refused[member->index];

    int result = faults_fail_members(array, &repair->faults);

    FOR_EACH_BARE_DATA (array, member) {
        int error = repair->refused[member->index];

        if (result || !error)
            continue;
        if (error == -EIO && member->state == MEMBER_OK && disk_answers(array, member->disk))
            member_flag_failing(array, member, "it refuses repairs");
        result = job_fail_write(job, member, error);
    }
    repair_free(repair);
    return result;
}

int overwrite_confirm(struct job *job, struct stripe *stripe, const struct member *member)
{
    struct faults faults = {0};
    int error = faults.blocks[member->index] = disk_flush(member->disk);

    if (error && is_bare_data(job->array, member))
        return job_fail_write(job, member, error);
    if (error && faults_fail_members(job->array, &faults))
        return -1;

    struct repair *repair = choose(stripe);
    unsigned count = error ? 0 : repair_read(repair, member->index, NULL);

    for (unsigned i = 0; i < stripe->count; i++)
        stripe_cell(stripe, i, member->index)->to_write &=
            !*repair_block(repair, i, member->index).disk;
    for (const struct block *block = repair->blocks; block < repair->blocks + count; block++)
        block->cell->to_write =
            block->found && !memcmp(block->found, block->cell->bytes, block->length);
    repair_free(repair);
    return 0;
}
