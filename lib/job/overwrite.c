#include "job/overwrite.h"

#include "array/member.h"
#include "io/run.h"

#include <inttypes.h>

/* A power cut can tear a write between any two of these. */
#define SECTOR_BYTES 512
#define PAGE_TRIES 8

/* How many bytes of the block are to be written. */
static uint64_t bytes_due(const struct batch *batch, const struct member *member, unsigned i)
{
    return batch_block(batch, member->column, i)->to_write
               ? member_bytes(batch->array, member, batch->rows[i])
               : 0;
}

/* Reads what is there now into the spare column. 0 or -errno. */
static int read_present(struct batch *batch, const struct member *member)
{
    struct group group = {.io = &batch->array->env->io};
    int result = 0;
    struct run run = {.group = &group, .disk = member->disk, .result = &result};

    for (unsigned i = 0; i < batch->count; i++)
        if (bytes_due(batch, member, i))
            run_add(&run, batch_spare(batch, 0, i),
                    member_offset(batch->array, member, batch->rows[i]),
                    round_up(bytes_due(batch, member, i), PAGE_BYTES));
    run_end(&run);
    group_wait(&group);
    return result;
}

/* After a longer read has failed, reads part of one block again. */
static bool read_part(struct batch *batch, const struct member *member, unsigned i, uint64_t at,
                      uint64_t length)
{
    return !disk_read(member->disk, batch_spare(batch, 0, i) + at,
                      member_offset(batch->array, member, batch->rows[i]) + at,
                      round_up(length, PAGE_BYTES));
}

static bool is_present(const struct batch *batch, const struct member *member, unsigned i,
                       uint64_t at, uint64_t length)
{
    return !memcmp(batch_spare(batch, 0, i) + at, batch_bytes(batch, member->column, i) + at,
                   length);
}

/* Reads what it can of one block into the spare column. A disk that gives some of the pages may be
 * failing at random, so the others get more tries. */
static void read_pages(struct batch *batch, const struct member *member, unsigned i, bool *readable)
{
    uint64_t pages = divide_up(bytes_due(batch, member, i), PAGE_BYTES);
    bool any = false;

    memset(readable, false, pages);
    for (unsigned round = 0; round < (any ? PAGE_TRIES : 1); round++)
        for (uint64_t page = 0; page < pages; page++) {
            readable[page] =
                readable[page] || read_part(batch, member, i, page * PAGE_BYTES, PAGE_BYTES);
            any |= readable[page];
        }
}

/* An edit may lie beside a bad sector. Returns how many extents it has filled in. */
static unsigned list_readable_pages(struct batch *batch, const struct member *member, unsigned i,
                                    struct saved_extent *extents)
{
    uint64_t offset = member_offset(batch->array, member, batch->rows[i]);
    uint64_t bytes = bytes_due(batch, member, i);
    bool readable[MAX_BLOCK_SIZE / PAGE_BYTES];
    unsigned count = 0;

    read_pages(batch, member, i, readable);
    for (uint64_t at = 0; at < bytes; at += PAGE_BYTES)
        if (readable[at / PAGE_BYTES])
            extents[count++] = (struct saved_extent){offset + at, MIN(PAGE_BYTES, bytes - at),
                                                     batch_spare(batch, 0, i) + at};
    if (count * PAGE_BYTES < bytes && !batch->job->unsaved[member->column]) {
        batch->job->unsaved[member->column] = true;
        job_warn(batch->job, "parts of %s cannot be read, so what they held is not saved",
                 member->name);
    }
    return count;
}

int overwrite_save(struct batch *batch, const struct member *member, struct error *error)
{
    struct array *array = batch->array;

    if (batch->job->request.no_save)
        return 0;

    struct saved_extent *extents =
        NEW(struct saved_extent, batch->count * (array->label->block_size / PAGE_BYTES));
    unsigned count = 0;

    for (unsigned i = 0; i < batch->count; i++) {
        if (!bytes_due(batch, member, i))
            continue;
        if (batch_block(batch, member->column, i)->presence == PRESENCE_READ)
            extents[count++] = (struct saved_extent){member_offset(array, member, batch->rows[i]),
                                                     bytes_due(batch, member, i),
                                                     batch_bytes(batch, member->column, i)};
        else
            count += list_readable_pages(batch, member, i, extents + count);
    }

    int result = member->disk->dead ? error_fail(error, "it %s", dead_cause(member->disk))
                                    : saved_keep(array, member, extents, count, error);

    free(extents);
    return result;
}

static int refuse_foreign(struct job *job, const struct member *member, uint64_t offset)
{
    return job_fail(job,
                    "%s (%s) holds something else at offset %" PRIu64
                    ", which was left as it is; check the path, or to overwrite it, run gpuraid "
                    "rebuild %s --wipe %s",
                    member->name, member->disk->path, offset, job->name, member->name);
}

/* A page that cannot be read holds nothing that anyone could lose. */
int overwrite_guard(struct batch *batch, const struct member *member)
{
    bool whole = !read_present(batch, member);

    for (unsigned i = 0; i < batch->count; i++) {
        uint64_t bytes = bytes_due(batch, member, i);
        bool readable[MAX_BLOCK_SIZE / PAGE_BYTES];

        if (!whole)
            read_pages(batch, member, i, readable);
        for (uint64_t at = 0; at < bytes; at += SECTOR_BYTES) {
            uint64_t length = MIN(SECTOR_BYTES, bytes - at);

            if ((whole || readable[at / PAGE_BYTES]) &&
                !is_all_zeros(batch_spare(batch, 0, i) + at, length) &&
                !is_present(batch, member, i, at, length))
                return refuse_foreign(batch->job, member,
                                      member_offset(batch->array, member, batch->rows[i]) + at);
        }
    }
    return 0;
}

static bool is_own_page(const struct label *label, uint64_t page, const uint8_t *bytes)
{
    struct block_record blocks[MAX_COLUMNS];
    uint64_t batch, per_page = records_per_page(label);

    for (uint64_t row = page * per_page; row < (page + 1) * per_page; row++)
        if (record_decode(label, row, bytes + record_offset(label, row), &batch, blocks))
            return true;
    return false;
}

int overwrite_guard_records(struct job *job, const struct window *window,
                            const struct member *member, uint64_t first_row)
{
    struct array *array = job->array;
    uint64_t first = MAX(window->first_page, divide_up(first_row, window->per_page));
    uint64_t end = window->first_page + window->pages;
    int result = 0;

    if (first >= end || member->home != member->disk)
        return 0;

    size_t length = (end - first) * PAGE_BYTES;
    uint8_t *bytes = arena_take_surely(array->env->metadata, length);

    for (unsigned copy = 0; !result && copy < RECORD_COPIES; copy++) {
        uint64_t offset = geometry_page_offset(array->label, entry_of(array, member), copy, first);
        bool whole = !disk_read(member->home, bytes, offset, length);

        for (size_t at = 0; !result && at < length; at += PAGE_BYTES)
            if ((whole || !disk_read(member->home, bytes + at, offset + at, PAGE_BYTES)) &&
                !is_all_zeros(bytes + at, PAGE_BYTES) &&
                !is_own_page(array->label, first + at / PAGE_BYTES, bytes + at))
                result = refuse_foreign(job, member, offset + at);
    }
    arena_give(array->env->metadata, bytes, length);
    return result;
}

int overwrite_confirm(struct batch *batch, struct member *member)
{
    struct faults faults = {0};
    int result = disk_flush(member->disk);

    if (result && is_data(batch->array, member))
        return job_fail_write(batch->job, member, result);
    faults.blocks[member->column] = result;
    if (result && faults_settle(batch->array, &faults))
        return -1;

    bool whole = !read_present(batch, member);

    for (unsigned i = 0; i < batch->count; i++) {
        uint64_t bytes = bytes_due(batch, member, i);

        if (bytes && (result || !(whole || read_part(batch, member, i, 0, bytes)) ||
                      !is_present(batch, member, i, 0, bytes)))
            batch_block(batch, member->column, i)->to_write = false;
    }
    return 0;
}
