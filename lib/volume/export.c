/* Clients' requests, cut into groups of rows. */
#include "volume/export.h"

#include "base/parallel.h"
#include "base/text.h"
#include "volume/journal.h"
#include "volume/locks.h"
#include "volume/update.h"

#include <errno.h>
#include <stdio.h>

#define MAX_PAYLOAD (32 * MIB)
#define GROUPS_AT_ONCE 32 /* of one request */
#define MAX_BRANCHES 512  /* fibers, over all requests, beside their own */
#define MAX_PIECES 256
#define EXTENT_BLOCKS 65536

struct export
{
    struct array *array;
    unsigned first_column, end_column;
    uint8_t uuid[UUID_BYTES];
    struct export_limits limits;
    int64_t trim_time;
    bool abandoned;
};

static bool is_running(const struct array *array)
{
    return array->served && array->volume && array->volume->started && !array->halted &&
           !array->closing;
}

bool export_name(const struct array *array, unsigned index, char *name, size_t size)
{
    if (!is_running(array) || index >= (is_striped(array) ? 1 : array->k))
        return false;
    if (is_striped(array))
        snprintf(name, size, "%s", array->spec.name);
    else
        snprintf(name, size, "%s/%s", array->spec.name, array->members[index].name);
    return true;
}

json_t *exports_json(const struct array *array)
{
    json_t *names = json_array();
    char name[MAX_EXPORT_NAME_BYTES];

    for (unsigned i = 0; export_name(array, i, name, sizeof name); i++)
        json_array_append_new(names, text_json(name));
    return names;
}

struct export *export_open(struct array *array, unsigned index)
{
    char name[MAX_EXPORT_NAME_BYTES];

    if (!export_name(array, index, name, sizeof name))
        return NULL;

    const struct label *label = array->label;
    struct export *export = NEW(struct export, 1);
    size_t room = arena_bytes(array->env->payloads);

    export->array = array;
    export->trim_time = UNTIMED;
    export->first_column = index;
    export->end_column = is_striped(array) ? array->k : index + 1;
    memcpy(export->uuid, label->uuid, UUID_BYTES);
    export->limits = (struct export_limits){
        .size = is_striped(array) ? geometry_export_offset(label, array->volume->rows, 0)
                                  : label->entries[index].size,
        .block_size = label->block_size,
        .max_payload = (uint32_t)MIN(MAX_PAYLOAD, round_down(room / 2, MIB)),
        .payload_room = room,
        .has_holes = is_striped(array)};
    array->exports_open++;
    array_enter(array);
    return export;
}

void export_close(struct export *export)
{
    export->array->exports_open--;
    array_leave(export->array);
    free(export);
}

void export_abandon(struct export *export)
{
    export->abandoned = true;
}

void export_limit_trims(struct export *export, int64_t time)
{
    export->trim_time = time;
}

const struct export_limits *export_limits(const struct export *export)
{
    return &export->limits;
}

/* The loan is of whole blocks, so that they can go to and from the members where they lie. */
void payload_take(struct export *export, uint64_t offset, uint32_t length, struct payload *payload)
{
    uint64_t block = export->limits.block_size;
    int64_t began = loop_now(export->array->loop);

    *payload = (struct payload){.offset = offset, .length = length};
    payload->loan_bytes = round_up(offset + length, block) - round_down(offset, block);
    payload->loan = arena_take_surely(export->array->env->payloads, payload->loan_bytes);
    payload->data = payload->loan + offset % block;
    payload->waited = loop_now(export->array->loop) - began;
}

void payload_give(struct export *export, struct payload *payload)
{
    arena_give(export->array->env->payloads, payload->loan, payload->loan_bytes);
    payload->loan = payload->data = NULL;
}

bool export_room_is_awaited(const struct export *export)
{
    return arena_is_awaited(export->array->env->payloads);
}

struct request_state {
    const struct export *export;
    struct volume *volume;
    struct piece piece;
    int (*run)(struct request_state *state, uint64_t group);
    uint64_t next, end; /* groups */
    int64_t deadline;   /* after which no further group is begun */
    int result;
};

/* The rows of a group that a piece touches; false if there are none. It widens what is given. */
static bool widen_rows(const struct volume *volume, const struct piece *piece, uint64_t group,
                       uint64_t *first, uint64_t *end)
{
    const struct label *label = volume->array->label;
    uint64_t row = group * volume->group_rows;
    bool any = false;

    for (unsigned c = piece->first_column; c < piece->end_column; c++) {
        uint64_t start = geometry_export_offset(label, row, c);
        uint64_t from = MAX(start, piece->offset);
        uint64_t to = MIN(start + (uint64_t)volume->group_rows * label->block_size,
                          piece->offset + piece->length);

        if (from >= to)
            continue;
        *first = MIN(*first, row + (from - start) / label->block_size);
        *end = MAX(*end, row + divide_up(to - start, label->block_size));
        any = true;
    }
    return any;
}

static void count_repairs(const struct span *span)
{
    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; c < span->array->columns; c++) {
            const struct cell *cell = span_cell(span, i, c);

            if (!cell->faulty)
                continue;

            const struct member *member = member_at(span->array, span->first + i, c);
            struct block_counters *blocks = &span->array->blocks[member->path];

            if (member->state != MEMBER_OK)
                continue;
            blocks->damaged++;
            blocks->repaired += cell->healed;
        }
}

/* Readers share the lock, but a row may be in only one batch at a time, and each new record must
 * build on the one before. So they take turns to mark. */
static int mark_in_turn(struct span *span, struct group_lock *lock)
{
    lock_take(span->array->loop, &lock->marking);

    int result = span_mark(span);

    lock_give(&lock->marking);
    return result;
}

static int read_span(struct span *span, const struct piece *piece, struct group_lock *lock)
{
    const struct label *label = span->array->label;
    bool lost = false;

    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = piece->first_column; c < piece->end_column; c++) {
            uint64_t start = geometry_export_offset(label, span->first + i, c);

            if (start + label->block_size <= piece->offset ||
                start >= piece->offset + piece->length)
                continue;
            span_cell(span, i, c)->wanted = true;
            span_cell(span, i, c)->bytes =
                (uint8_t *)piece->data + (int64_t)(start - piece->offset);
        }

    int result = span_fetch(span);

    for (unsigned i = 0; !result && i < span->count; i++)
        for (unsigned c = piece->first_column; c < piece->end_column; c++)
            lost |= span_cell(span, i, c)->wanted && (span_cell(span, i, c)->state != CELL_GOOD ||
                                                      span_record(span, i)[c].state == BLOCK_VOID);
    if (!result)
        result = mark_in_turn(span, lock);
    return result ? result : lost ? -EIO : 0;
}

static int read_group(struct request_state *state, uint64_t group)
{
    uint64_t first = UINT64_MAX, end = 0;
    struct span span;

    if (!widen_rows(state->volume, &state->piece, group, &first, &end))
        return 0;

    struct group_lock *lock = group_find(state->volume, group);

    group_lock(state->volume, lock, false);

    int result = span_begin(&span, state->volume, first, (unsigned)(end - first), NULL);

    if (!result) {
        result = read_span(&span, &state->piece, lock);
        count_repairs(&span);
    }
    span_end(&span);
    group_unlock(lock);
    return result;
}

/* Every home carries each changed block of an inplace row, and one row must fit in an entry. */
static unsigned take_pieces(const struct volume *volume, struct group_lock *lock,
                            struct piece **pieces)
{
    const struct label *label = volume->array->label;
    size_t room =
        (journal_entry_limit(label) - journal_head_bytes(label, 1)) / label->block_size - 1;
    bool seen[MAX_DATA] = {0};
    unsigned count = 0, columns = 0;

    for (struct piece *piece; count < MAX_PIECES && (piece = STAILQ_FIRST(&lock->pieces));) {
        columns += !seen[piece->first_column];
        if (count && columns > room)
            break;
        seen[piece->first_column] = true;
        pieces[count++] = piece;
        STAILQ_REMOVE_HEAD(&lock->pieces, link);
    }
    return count;
}

static void write_pieces(struct volume *volume, struct group_lock *lock)
{
    struct piece *pieces[MAX_PIECES];
    unsigned count = take_pieces(volume, lock, pieces);
    uint64_t first = UINT64_MAX, end = 0;
    int result = -EAGAIN;

    for (unsigned p = 0; p < count; p++)
        widen_rows(volume, pieces[p], lock->group, &first, &end);
    while (result == -EAGAIN) {
        struct span span;

        result = span_begin(&span, volume, first, (unsigned)(end - first), NULL);
        if (!result) {
            result = span_update(&span, pieces, count, NULL);
            count_repairs(&span);
        }
        span_end(&span);
    }
    for (unsigned p = 0; p < count; p++) {
        pieces[p]->result = result ? result : pieces[p]->result;
        pieces[p]->done = true;
    }
}

/* Rows with no records read as zeros, unless an earlier write to them has yet to land. */
static bool stays_zero(const struct volume *volume, uint64_t group, uint64_t first, uint64_t end)
{
    for (uint64_t row = first; row < end; row = cache_stretch_end(volume, row))
        if (cache_is_recorded(volume, row))
            return false;
    return is_striped(volume->array) && !group_has_writer(volume, group);
}

/* Whoever gets the lock writes all that waits for it, so small writes gather into whole rows. */
static int write_group(struct request_state *state, uint64_t group)
{
    struct volume *volume = state->volume;
    struct piece piece = state->piece;
    uint64_t first = UINT64_MAX, end = 0;

    if (!widen_rows(volume, &piece, group, &first, &end) ||
        (!piece.data && stays_zero(volume, group, first, end)))
        return 0;

    struct group_lock *lock = group_find(volume, group);

    STAILQ_INSERT_TAIL(&lock->pieces, &piece, link);
    group_lock(volume, lock, true);
    if (!piece.done)
        loop_yield(volume->array->loop);
    while (!piece.done)
        write_pieces(volume, lock);
    group_unlock(lock);
    return piece.result;
}

/* Nothing waits between the test of `abandoned` and a piece's joining its lock's queue, and a queue
 * is written in order. So no piece of an abandoned export lands after a later request's.
 * -EAGAIN outranks other errors, since the payload can no longer be trusted. */
static void run_groups(void *arg, unsigned worker)
{
    struct request_state *state = arg;

    (void)worker;
    while (state->next < state->end && !state->result) {
        if (state->deadline != NEVER && loop_now(state->volume->array->loop) >= state->deadline)
            return;

        int result = state->export->abandoned ? -ESHUTDOWN : state->run(state, state->next++);

        if (result && state->result != -EAGAIN)
            state->result = result;
    }
}

static int enter(const struct export *export)
{
    const struct array *array = export->array;

    if (array->closing || export->abandoned)
        return -ESHUTDOWN;
    if (!is_running(array) || memcmp(export->uuid, array->label->uuid, UUID_BYTES) != 0)
        return -EIO;
    volume_enter(array->volume);
    array->volume->last_request = loop_now(array->loop);
    return 0;
}

/* The group that holds the byte, in the first column or the last of its stripe. */
static uint64_t group_of(const struct volume *volume, uint64_t offset, bool whole_stripe, bool last)
{
    const struct label *label = volume->array->label;
    uint64_t at = offset;

    if (is_striped(volume->array))
        at = offset / label->chunk_size / label->k * label->chunk_size +
             (!whole_stripe ? offset % label->chunk_size
              : last        ? label->chunk_size - 1
                            : 0);
    return at / label->block_size / volume->group_rows;
}

static int run_request(struct export *export, uint64_t offset, uint64_t length, const uint8_t *data,
                       int (*run)(struct request_state *, uint64_t), int64_t deadline)
{
    int result = enter(export);

    if (result)
        return result;

    struct volume *volume = export->array->volume;
    uint64_t chunk = export->array->label->chunk_size;
    bool several = is_striped(export->array) && offset / chunk != (offset + length - 1) / chunk;
    struct request_state state = {.export = export,
                                  .volume = volume,
                                  .piece = {.first_column = export->first_column,
                                            .end_column = export->end_column,
                                            .offset = offset,
                                            .length = length,
                                            .data = data},
                                  .run = run,
                                  .deadline = deadline,
                                  .next = group_of(volume, offset, several, false),
                                  .end = group_of(volume, offset + length - 1, several, true) + 1};
    unsigned branches =
        (unsigned)MIN(state.end - state.next, MIN(GROUPS_AT_ONCE, MAX_BRANCHES - volume->branches));

    if (branches < 2) {
        run_groups(&state, 0);
    } else {
        volume->branches += branches;
        parallel(export->array->loop, branches, run_groups, &state);
        volume->branches -= branches;
    }
    if (!is_striped(export->array) && run != read_group)
        ends_note_write(volume, export->first_column, offset, length);
    volume_leave(volume);
    return state.result;
}

/* Returns `result`. */
static int count_request(const struct export *export, enum client_kind kind, uint64_t length,
                         int64_t began, int result)
{
    struct client_counters *counters = &export->array->clients[kind];

    counters->bytes += result ? 0 : length;
    counters->errors += result && !export->abandoned;
    histogram_add(&counters->latency, loop_now(export->array->loop) - began);
    return result;
}

int export_read(struct export *export, uint64_t offset, uint32_t length, struct payload *payload)
{
    int64_t began = loop_now(export->array->loop);
    int result = -EAGAIN;

    while (result == -EAGAIN) {
        payload_take(export, offset, length, payload);
        result = run_request(export, offset, length, payload->data, read_group, NEVER);
        if (result)
            payload_give(export, payload);
    }
    return count_request(export, CLIENT_READ, length, began, result);
}

int export_write(struct export *export, const struct payload *payload)
{
    int64_t began = loop_now(export->array->loop);
    int result =
        run_request(export, payload->offset, payload->length, payload->data, write_group, NEVER);

    return count_request(export, CLIENT_WRITE, payload->length, began, result);
}

static int zero_until(struct export *export, uint64_t offset, uint64_t length, int64_t deadline)
{
    int64_t began = loop_now(export->array->loop);
    int result = run_request(export, offset, length, NULL, write_group, deadline);

    return count_request(export, CLIENT_ZERO, length, began, result);
}

int export_zero(struct export *export, uint64_t offset, uint64_t length)
{
    return zero_until(export, offset, length, NEVER);
}

int export_trim(struct export *export, uint64_t offset, uint64_t length)
{
    int64_t deadline = loop_deadline(export->array->loop, export->trim_time);

    return export->limits.has_holes ? zero_until(export, offset, length, deadline) : 0;
}

/* 1 for a hole, 0 for data, or -EIO. */
static int is_hole(struct volume *volume, uint64_t offset)
{
    const struct label *label = volume->array->label;
    uint64_t chunk = offset / label->chunk_size;
    uint64_t row =
        (chunk / label->k * label->chunk_size + offset % label->chunk_size) / label->block_size;

    if (group_has_writer(volume, row / volume->group_rows))
        return 0; /* an abandoned write may yet land there */
    if (!cache_is_recorded(volume, row))
        return 1;

    struct page *page = page_get(volume, row / records_per_page(label));

    if (!page)
        return -EIO;

    int hole = page_row(volume, page, row)[chunk % label->k].state == BLOCK_UNWRITTEN;

    page_put(volume, page);
    return hole;
}

int export_extent(struct export *export, uint64_t offset, uint64_t length, uint64_t *run,
                  bool *hole)
{
    int result = enter(export);

    *run = length;
    *hole = false;
    if (result)
        return result;

    struct volume *volume = export->array->volume;
    uint64_t block = export->limits.block_size;

    if (export->limits.has_holes) {
        uint64_t end = MIN(offset + length, offset + EXTENT_BLOCKS * block);
        uint64_t at = round_up(offset + 1, block);

        result = is_hole(volume, offset);
        while (result >= 0 && at < end && is_hole(volume, at) == result)
            at += block;
        *run = MIN(at - offset, length);
        *hole = result == 1;
    }
    volume_leave(volume);
    return MIN(result, 0);
}
