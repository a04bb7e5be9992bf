/* put-back: writes a saved set to its member again, as its user would. */
#include "job/job.h"
#include "membership/find.h"
#include "membership/member.h"
#include "policy/seen.h"
#include "policy/stamps.h"
#include "store/saved_store.h"
#include "volume/export.h"

#include <xxhash.h>

/* What is replaced is saved in runs of up to this many extents, and one loan of bytes. */
#define RUN_EXTENTS 256

struct put_back {
    struct job *job;
    struct array *array;
    struct saved_set set;
    struct saved_chunk chunk;
    const struct member *member;
    struct export *export; /* or NULL, to write to the member itself */
    uint8_t *buffer;       /* MAX_EXTENT_BYTES */
    struct saved_extent run[RUN_EXTENTS];
    unsigned run_count;
    size_t run_bytes;
    struct record_hold window;
    struct error unsaved; /* why what is replaced could not be saved; or empty */
};

static int for_each_extent(struct put_back *put,
                           int (*visit)(struct put_back *put, const struct saved_extent *extent))
{
    struct saved_extent extent;
    struct error error;
    uint64_t position = 0;

    do {
        if (saved_store_read(put->array->env->saver, &put->set, &position, &put->chunk, &error))
            return job_fail_with(put->job, &error);
        for (size_t at = 0; saved_chunk_next(&put->chunk, &at, &extent);) {
            if (job_must_stop(put->job))
                return job_fail(put->job, "put-back was stopped; run it again to finish it");
            if (visit(put, &extent))
                return -1;
        }
    } while (put->chunk.length);
    return 0;
}

static int find_member(struct put_back *put)
{
    struct job *job = put->job;
    struct array *array = put->array;
    struct error error;
    uint64_t position = 0;

    memcpy(put->set.id, job->request.saved_id, sizeof put->set.id);
    if (saved_store_read(array->env->saver, &put->set, &position, &put->chunk, &error))
        return job_fail_with(job, &error);

    int path = array_path_of(array, put->set.member);

    if (memcmp(put->set.uuid, array->label->uuid, UUID_BYTES) != 0 || path < 0 ||
        path >= (int)array->first_metadev)
        return job_fail(job, "%s was saved from another array, called %s; check the ID",
                        put->set.id, put->set.array);
    put->member = &array->members[path];
    if (put->member->state != MEMBER_OK)
        return job_refuse(job, ADVISE_REBUILD_FIRST, NULL, "%s (%s) is out of service: %s",
                          put->member->name, put->member->disk->path, put->member->detail);
    return 0;
}

static int open_member(struct put_back *put)
{
    struct job *job = put->job;
    const struct array *array = put->array;
    const struct member *member = put->member;

    if (put->array->view->online && job->volume->connections)
        return job_fail(job,
                        "array %s has clients, whose view of %s would change; disconnect "
                        "them first",
                        job->name, member->name);
    if (put->array->view->online)
        return (put->export = export_open(job->volume, member->index))
                   ? 0
                   : job_fail(job,
                              "the parity of %s follows only its exports; start the daemon "
                              "and try again",
                              job->name);
    if (job_refuse_mounted(job, member->name, member->disk, "unmount it first"))
        return -1;
    writers_find(put->array, member);
    if (evidence_of(array, member)->has_writer)
        return job_fail_writer(job, member);

    int result = path_lock(member->disk);

    return result ? job_fail(job, "cannot open %s (%s) for writing: %s; let it go, and try again",
                             member->name, member->disk->path, disk_open_failure(result))
                  : 0;
}

static int read_extent(struct put_back *put, const struct saved_extent *extent)
{
    struct payload payload;

    if (!put->export)
        return disk_read(put->member->disk, (uint8_t *)extent->bytes, extent->offset,
                         round_up(extent->length, PAGE_BYTES));

    int result = export_read(put->export, extent->offset, extent->length, &payload);

    if (result)
        return result;
    memcpy((uint8_t *)extent->bytes, payload.data, extent->length);
    payload_give(put->export, &payload);
    return 0;
}

static int save_run(struct put_back *put)
{
    int result = saved_keep(put->array, put->member, put->run, put->run_count, &put->unsaved);

    put->run_count = 0;
    put->run_bytes = 0;
    return result;
}

/* The member may have been written to since the repair, so what it holds now is saved in turn. */
static int save_replaced(struct put_back *put, const struct saved_extent *extent)
{
    const struct member *member = put->member;
    uint64_t size = put->export ? export_limits(put->export)->size : member->disk->info.stamp.size;

    if (extent->offset + extent->length > size && (put->export || !member->disk->info.can.resize))
        return job_fail(put->job, "%s reaches past the end of %s; check the ID", put->set.id,
                        member->name);
    if (extent->offset >= size || put->job->request.no_save)
        return 0;
    if ((put->run_count == RUN_EXTENTS || put->run_bytes + extent->length > MAX_EXTENT_BYTES) &&
        save_run(put))
        return -1;

    struct saved_extent *now = &put->run[put->run_count++];

    *now = (struct saved_extent){extent->offset, MIN(extent->length, size - extent->offset),
                                 put->buffer + put->run_bytes};
    put->run_bytes += round_up(now->length, PAGE_BYTES);
    put->job->read_bytes += now->length;

    int result = read_extent(put, now);

    return result ? job_refuse(put->job, ADVISE_SCRUB_FIRST, NULL, "cannot read %s (%s): %s",
                               member->name, member->disk->path, strerror(-result))
                  : 0;
}

static void fill(uint8_t *bytes, const struct saved_extent *extent)
{
    if (extent->bytes)
        memcpy(bytes, extent->bytes, extent->length);
    else
        memset(bytes, 0, extent->length);
}

static int write_extent(struct put_back *put, const struct saved_extent *extent)
{
    struct payload payload;
    int result;

    if (put->export) {
        payload_take(put->export, extent->offset, extent->length, &payload);
        fill(payload.data, extent);
        result = export_write(put->export, &payload);
        payload_give(put->export, &payload);
    } else {
        fill(put->buffer, extent);
        result = disk_write(put->member->disk, put->buffer, extent->offset, extent->length);
    }
    put->job->written_bytes += extent->length;
    return result ? job_fail_write(put->job, put->member, result) : 0;
}

static int load_row(struct put_back *put, uint64_t row)
{
    struct record_hold *window = &put->window;

    if (row >= window->first && row < window->end)
        return 0;
    if (window->array && put->array->view->writing && log_checkpoint(put->array))
        return -1;
    return records_hold_zone(window, put->array, row, put->array->label->recorded_rows);
}

/* -1 unless all that the extent replaces is as it was at the last sync. */
static int check_synced(struct put_back *put, const struct saved_extent *extent)
{
    const struct array *array = put->array;
    const struct member *member = put->member;
    size_t size = array->label->block_size;
    uint64_t end = MIN(extent->offset + extent->length, member->disk->info.stamp.size);

    for (uint64_t row = extent->offset / size; row * size < end; row++) {
        uint64_t bytes = member_bytes(array, member, row);

        if (row >= array->label->recorded_rows || end > member->extent || load_row(put, row) ||
            disk_read(member->disk, put->buffer, row * size, round_up(bytes, PAGE_BYTES)))
            return -1;
        memset(put->buffer + bytes, 0, size - bytes);

        const struct block_record *record = &record_of(array, row)[member->index];

        if (record->state != BLOCK_GOOD || record->sum != XXH3_64bits(put->buffer, size))
            return -1;
    }
    return 0;
}

/* A block device has no mtime to show the edit, so its records must. */
static int mark_extent(struct put_back *put, const struct saved_extent *extent)
{
    struct array *array = put->array;
    const struct label *label = array->label;
    uint64_t end =
        MIN(divide_up(extent->offset + extent->length, label->block_size), label->recorded_rows);

    for (uint64_t row = extent->offset / label->block_size; row < end; row++) {
        if (load_row(put, row))
            return -1;

        struct block_record *record = &record_of(array, row)[put->member->index];

        if (record->state != BLOCK_GOOD && record->state != BLOCK_DAMAGED)
            continue;
        *record = (struct block_record){record->sum, FINGERPRINT_NONE, BLOCK_UNKNOWN};
        record_touch(array, row);
    }
    return 0;
}

static int mark_set(struct put_back *put)
{
    if (put->export || !put->member->disk->info.can.protect)
        return 0;
    if (log_begin_writes(put->array) || for_each_extent(put, mark_extent))
        return -1;
    return put->window.array ? log_checkpoint(put->array) : 0;
}

static bool resizes(const struct put_back *put)
{
    const struct disk_info *info = &put->member->disk->info;

    return !put->export && info->can.resize && put->set.size && put->set.size != info->stamp.size;
}

static int write_set(struct put_back *put)
{
    if (for_each_extent(put, write_extent))
        return -1;

    int result = resizes(put) ? disk_truncate(put->member->disk, put->set.size) : 0;

    if (!result && !put->export)
        result = disk_flush(put->member->disk);
    return result ? job_fail_write(put->job, put->member, result) : 0;
}

/* The loan is not held across the marks, whose writes need metadata buffers of their own. */
static int with_buffer(struct put_back *put, int (*step)(struct put_back *put))
{
    struct arena *arena = put->array->env->metadata;

    put->buffer =
        put->export ? NEW(uint8_t, MAX_EXTENT_BYTES) : arena_take_surely(arena, MAX_EXTENT_BYTES);

    int result = step(put);

    if (put->export)
        free(put->buffer);
    else
        arena_give(arena, put->buffer, MAX_EXTENT_BYTES);
    return result;
}

/* What is replaced includes the end of a file that is to be shorter again. */
static int for_each_replaced(struct put_back *put,
                             int (*visit)(struct put_back *put, const struct saved_extent *extent))
{
    uint64_t end = resizes(put) ? put->member->disk->info.stamp.size : 0;

    if (for_each_extent(put, visit))
        return -1;
    for (uint64_t at = round_down(put->set.size, PAGE_BYTES); at < end; at += MAX_EXTENT_BYTES)
        if (visit(put, &(struct saved_extent){at, MAX_EXTENT_BYTES, NULL}))
            return -1;
    return 0;
}

/* The set itself may be what fills the folder. Bytes that match their checksums are no edit. */
static int do_without_saving(struct put_back *put)
{
    struct job *job = put->job;

    if (job->failed)
        return -1;
    if (put->export || for_each_replaced(put, check_synced))
        return job_fail_unsaved(job, put->member, &put->unsaved);
    put->array->saved->unsaved.text[0] = '\0';
    job_warn(job, "what this replaces on %s could not be saved, but is as it was at the last sync",
             put->member->name);
    return 0;
}

/* It reads the whole set, so a damaged one is refused before anything is written. A volume's own
 * repairs may join the new set, so there it is never discarded. */
static int save_all_replaced(struct put_back *put)
{
    if (!put->export)
        saved_begin_tentative(put->array, put->member,
                              resizes(put) ? put->member->disk->info.stamp.size : 0);
    if (!for_each_replaced(put, save_replaced) && !save_run(put)) {
        saved_confirm(put->array, put->member);
        return 0;
    }
    if (!put->export)
        saved_discard(put->array, put->member);
    return do_without_saving(put);
}

int run_put_back(struct job *job)
{
    struct put_back *put = NEW(struct put_back, 1);

    put->job = job;
    put->array = job->array;

    bool failed = find_member(put) || open_member(put) || with_buffer(put, save_all_replaced);

    if (!failed) {
        job_accept(job);
        put->array->saved->last_healed[put->member->index][0] = '\0';
        job->request.named[put->member->index] =
            !put->export && put->member->disk->info.can.protect; /* for the report's advice */
        failed = mark_set(put) || with_buffer(put, write_set);
    }
    if (!failed && !strcmp(evidence_of(put->array, put->member)->split_edit, job->request.saved_id))
        seen_note_split_edit(put->array, &put->array->members[put->member->index], "");
    if (put->export)
        export_close(put->export);
    records_release(&put->window);
    free(put);
    return failed ? -1 : 0;
}
