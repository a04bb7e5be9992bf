#include "array/window.h"

#include "array/member.h"
#include "array/twin.h"
#include "io/run.h"

#include <errno.h>

struct block_record *window_row(const struct window *window, uint64_t row)
{
    return &window->blocks[(row - window->first) * window->array->columns];
}

void window_free(struct window *window)
{
    free(window->blocks);
    free(window->batches);
    *window = (struct window){0};
}

/* What the copies read so far have in common, by row. */
struct merge {
    struct window *window;
    uint64_t recorded_end;
    bool *seen;
};

/* Returns false if a record in it is damaged. */
static bool merge_page(struct merge *merge, unsigned page, const uint8_t *bytes)
{
    struct window *window = merge->window;
    const struct array *array = window->array;
    uint64_t first = window->first + (uint64_t)page * window->per_page;
    bool intact = true;

    for (uint64_t row = first; row < MIN(first + window->per_page, merge->recorded_end); row++) {
        struct block_record blocks[MAX_COLUMNS];
        size_t i = row - window->first;
        uint64_t batch;

        if (!record_decode(array->label, row, bytes + record_offset(array->label, row), &batch,
                           blocks)) {
            intact = false;
            continue;
        }
        batch_seen(window->array, batch);
        window->uneven[page] |= merge->seen[i] && batch != window->batches[i];
        if (!merge->seen[i] || batch > window->batches[i]) {
            window->batches[i] = batch;
            memcpy(window_row(window, row), blocks, array->columns * sizeof *blocks);
        }
        merge->seen[i] = true;
    }
    return intact;
}

/* Returns the last read error, or 0. */
static int merge_copy(struct merge *merge, const struct member *member, struct disk *disk,
                      unsigned copy)
{
    struct window *window = merge->window;
    const struct array *array = window->array;
    unsigned pages = (unsigned)divide_up(merge->recorded_end - window->first, window->per_page);
    uint64_t offset =
        geometry_page_offset(array->label, entry_of(array, member), copy, window->first_page);
    uint8_t *bytes = arena_take_surely(array->env->metadata, pages * PAGE_BYTES);
    int whole = disk_read(disk, bytes, offset, pages * PAGE_BYTES);
    int error = 0;

    for (unsigned page = 0; page < pages; page++) {
        size_t at = page * PAGE_BYTES;
        int result = whole ? disk_read(disk, bytes + at, offset + at, PAGE_BYTES) : 0;

        if (result || !merge_page(merge, page, bytes + at)) {
            window->uneven[page] = true;
            window->bad_copies[member->column - array->k]++;
        }
        error = result ? result : error;
    }
    arena_give(array->env->metadata, bytes, pages * PAGE_BYTES);
    return error;
}

/* Returns false if the disk as a whole has stopped answering. */
static bool merge_disk(struct merge *merge, const struct member *member, struct disk *disk)
{
    struct array *array = merge->window->array;
    unsigned *bad_copies = &merge->window->bad_copies[member->column - array->k];
    unsigned before = *bad_copies;
    bool errors = false;

    for (unsigned copy = 0; copy < RECORD_COPIES; copy++)
        errors |= merge_copy(merge, member, disk, copy) != 0;
    if (!errors || disk_answers(array, disk))
        return true;
    *bad_copies = before;
    return false;
}

static bool merge_home(struct merge *merge, const struct member *member)
{
    struct disk *twin = twin_in_step(merge->window->array, member);

    if (twin && !merge_disk(merge, member, twin))
        twin->mirror_error = -EIO;
    return merge_disk(merge, member, member->home);
}

int window_load(struct window *window, struct array *array, uint64_t first, uint64_t end)
{
    unsigned per_page = records_per_page(array->label);

    window_free(window);
    window->array = array;
    window->per_page = per_page;
    window->first_page = first / per_page;
    window->first = window->first_page * per_page;
    window->end =
        round_up(MIN(end, round_up(first + 1, geometry_zone_rows(array->label))), per_page);
    window->pages = (unsigned)((window->end - window->first) / per_page);

    size_t rows = window->end - window->first;
    struct merge merge = {window, MIN(window->end, array->label->recorded_rows), NULL};
    bool answered = false;

    window->blocks = NEW(struct block_record, rows * array->columns);
    window->batches = NEW(uint64_t, rows);
    if (merge.recorded_end <= window->first)
        return 0;
    merge.seen = NEW(bool, rows);
    FOR_EACH_PARITY (array, member)
        if (holds_records(array, member))
            answered |= merge_home(&merge, member);
    for (uint64_t row = window->first; row < merge.recorded_end; row++)
        window->unrecorded += !merge.seen[row - window->first];
    free(merge.seen);
    if (answered)
        return 0;
    return array_halt(array, OUTCOME_FAILED,
                      "no parity member answers, so the checksums cannot be read; reconnect one, "
                      "then run the command again");
}

void window_touch(struct window *window, uint64_t row)
{
    window->batches[row - window->first] = next_batch(window->array);
    window->dirty[(row - window->first) / window->per_page] = true;
    if (row_is_marked(window->array, window_row(window, row)))
        zone_mark(window->array, row);
}

void window_encode_page(const struct window *window, uint64_t page, uint8_t *bytes)
{
    const struct label *label = window->array->label;

    memset(bytes, 0, PAGE_BYTES);
    for (uint64_t row = page * window->per_page; row < (page + 1) * window->per_page; row++)
        record_encode(label, row, window->batches[row - window->first], window_row(window, row),
                      bytes + record_offset(label, row));
}

bool window_is_dirty(const struct window *window)
{
    return memchr(window->dirty, true, sizeof window->dirty) != NULL;
}

static void write_copy(struct window *window, uint8_t *bytes, unsigned copy, struct faults *faults)
{
    struct array *array = window->array;
    struct group group = {.io = &array->env->io};

    FOR_EACH_PARITY (array, member) {
        struct run run = {.group = &group, .disk = member->home, .writing = true};

        run.result = &faults->home[member->column];
        if (!member->active || *run.result)
            continue;
        for (unsigned page = 0; page < window->pages; page++)
            if (window->dirty[page])
                run_add(&run, bytes + page * PAGE_BYTES,
                        geometry_page_offset(array->label, entry_of(array, member), copy,
                                             window->first_page + page),
                        PAGE_BYTES);
        run_end(&run);
    }
    group_wait(&group);
}

/* One copy is durable before the other is touched, so a power cut can tear only one. */
int window_store(struct window *window)
{
    struct array *array = window->array;
    struct faults faults = {0};

    if (array->halted || (array->zones_dirty && labels_commit(array)))
        return -1;
    if (!window_is_dirty(window) || array->read_only)
        return 0;

    uint8_t *bytes = arena_take_surely(array->env->metadata, window->pages * PAGE_BYTES);

    for (unsigned page = 0; page < window->pages; page++)
        if (window->dirty[page])
            window_encode_page(window, window->first_page + page, bytes + page * PAGE_BYTES);
    for (unsigned copy = 0; copy < RECORD_COPIES; copy++) {
        write_copy(window, bytes, copy, &faults);
        faults_flush(array, &faults);
    }
    arena_give(array->env->metadata, bytes, window->pages * PAGE_BYTES);
    memset(window->dirty, 0, sizeof window->dirty);
    return faults_settle(array, &faults);
}
