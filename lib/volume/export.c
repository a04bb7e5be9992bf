/* Clients' requests, cut into groups of rows. */
#include "volume/export.h"

#include "layout/geometry.h"
#include "membership/counters.h"
#include "policy/ends.h"
#include "volume/group.h"
#include "volume/route.h"
#include "volume/volume.h"

#include <errno.h>

#define MAX_PAYLOAD (32 * MIB)
#define GROUPS_AT_ONCE 32 /* of one request */
#define MAX_BRANCHES 512  /* fibers, over all requests, beside their own */
#define EXTENT_BLOCKS 65536
#define STREAM_BYTES (128 * KIB) /* the least write that counts as part of a stream */

struct export
{
    struct volume *volume;
    struct array *array;
    unsigned index;
    uint8_t uuid[UUID_BYTES];
    unsigned interlopers; /* the array's, when it was opened */
    struct export_limits limits;
    int64_t trim_time;
    bool abandoned;
    unsigned writes;    /* in progress */
    uint64_t write_end; /* of the latest to begin */
    bool overlapped;    /* and that did not wait for the one before it to end */
};

static bool is_running(const struct volume *volume)
{
    return volume->served && volume->started && !volume->closing && !volume->array->view->suspended;
}

bool exports_are_paused(const struct volume *volume)
{
    return volume->gate.closed.end == UINT64_MAX;
}

unsigned export_count(const struct volume *volume)
{
    return MAX(volume->array->first_metadev, 1U);
}

bool export_name(const struct volume *volume, unsigned index, char *name, size_t size)
{
    const struct array *array = volume->array;

    if (!is_running(volume) || index >= export_count(volume))
        return false;
    if (array->label->entries[index].flags & (ENTRY_CHANGING | ENTRY_RETIRED) &&
        !geometry_served_bytes(array->label, index))
        return false;
    if (array->layout->bare_data)
        snprintf(name, size, "%s/%s", array->spec.name, array->members[index].name);
    else
        snprintf(name, size, "%s", array->spec.name);
    return true;
}

struct export *export_open(struct volume *volume, unsigned index)
{
    char name[MAX_EXPORT_NAME_BYTES];

    if (!export_name(volume, index, name, sizeof name))
        return NULL;

    struct array *array = volume->array;
    const struct label *label = array->label;
    struct export *export = NEW(struct export, 1);
    size_t room = arena_bytes(array->env->payloads);

    export->volume = volume;
    export->array = array;
    export->trim_time = UNTIMED;
    export->index = index;
    memcpy(export->uuid, label->uuid, UUID_BYTES);
    export->interlopers = array->view->interlopers;
    export->limits =
        (struct export_limits){.size = geometry_served_bytes(label, index),
                               .block_size = label->block_size,
                               .max_payload = (uint32_t)MIN(MAX_PAYLOAD, round_down(room / 2, MIB)),
                               .payload_room = room,
                               .has_holes = array->layout->thin};
    volume->connections++;
    volume->clients[index]++;
    return export;
}

void export_close(struct export *export)
{
    export->volume->clients[export->index]--;
    if (!--export->volume->connections)
        loop_wake(&export->volume->idle);
    free(export);
}

void export_abandon(struct export *export)
{
    loop_exclusive(export->array->loop);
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
    int64_t began = loop_turn_began(export->array->loop);

    *payload = (struct payload){.offset = offset, .length = length};
    payload->loan_bytes = round_up(offset + length, block) - round_down(offset, block);
    payload->loan = arena_take_surely(export->array->env->payloads, payload->loan_bytes);
    payload->data = payload->loan + offset % block;
    payload->waited = loop_turn_began(export->array->loop) - began;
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
    struct client_request request;
    int (*run)(const struct client_request *request, uint64_t group);
    uint64_t next, end; /* groups */
    int64_t deadline;   /* after which no further group is begun */
    bool on_shards;
    int result;
};

struct group_errand {
    struct request_state *state;
    uint64_t group;
    int result;
};

/* Nothing waits between the test of `abandoned` and a fragment's joining its lock's queue, and a
 * queue is written in order. So no fragment of an abandoned export lands after a later request's.
 */
static void run_group(void *arg)
{
    struct group_errand *errand = arg;
    struct request_state *state = errand->state;
    const struct array *array = state->export->volume->array;

    errand->result =
        state->export->abandoned ? -ESHUTDOWN : state->run(&state->request, errand->group);
    if (state->on_shards && !loop_shard(array->loop))
        REACHED(array->env, shard_exits);
}

/* -EAGAIN outranks other errors, since the payload can no longer be trusted. */
static void run_groups(void *arg, unsigned worker)
{
    struct request_state *state = arg;
    struct array *array = state->export->volume->array;

    (void)worker;
    while (state->next < state->end && !state->result) {
        if (state->deadline != NEVER && loop_now(array->loop) >= state->deadline)
            return;

        struct group_errand errand = {state, state->next++, 0};

        if (state->on_shards)
            run_on_shard(array, row_shard(array, errand.group * array->stripes->group_rows),
                         run_group, &errand);
        else
            run_group(&errand);
        if (errand.result && state->result != -EAGAIN)
            state->result = errand.result;
    }
}

static void run_branches(struct request_state *state)
{
    struct volume *volume = state->export->volume;
    unsigned branches = (unsigned)MIN(state->end - state->next,
                                      MIN(GROUPS_AT_ONCE, MAX_BRANCHES - volume->branches));

    if (branches < 2) {
        run_groups(state, 0);
    } else {
        volume->branches += branches;
        parallel(volume->array->loop, branches, run_groups, state);
        volume->branches -= branches;
    }
}

static int enter(const struct export *export)
{
    const struct array *array = export->array;

    if (export->volume->closing || export->abandoned)
        return -ESHUTDOWN;
    if (!is_running(export->volume) || memcmp(export->uuid, array->label->uuid, UUID_BYTES) != 0)
        return -EIO;
    /* What the client has cached must not land on what another host has written since. */
    if (export->interlopers != array->view->interlopers)
        return -EIO;
    volume_enter(export->volume);
    array->stripes->last_client = loop_turn_began(array->loop);
    return 0;
}

/* A client that waits for each write has sent nothing more. */
static bool note_write(struct export *export, uint64_t offset, uint64_t length)
{
    bool streams = offset == export->write_end && (export->writes > 1 || export->overlapped) &&
                   length >= STREAM_BYTES;

    export->write_end = offset + length;
    export->overlapped = export->writes > 1;
    return streams || export->array->env->tuning.all_streams;
}

static int run_in_one_shape(struct export *export, uint64_t offset, uint64_t length,
                            const uint8_t *data,
                            int (*run)(const struct client_request *, uint64_t), int64_t deadline)
{
    int result = enter(export);

    if (result)
        return result;

    struct volume *volume = export->volume;
    struct range rows = geometry_export_rows(export->array->label, offset, length);
    unsigned group_rows = export->array->stripes->group_rows;
    struct fragment fragment = {.first_column = export->index,
                                .end_column = export->array->layout->bare_data ? export->index + 1
                                                                               : export->array->k,
                                .offset = offset,
                                .length = length,
                                .data = data};
    struct request_state state = {
        .export = export,
        .request = {volume, fragment,
                    run == write_group && data && note_write(export, offset, length),
                    &export->writes},
        .run = run,
        .deadline = deadline,
        .on_shards = route_to_shards(volume, length, run == read_group),
        .next = rows.start / group_rows,
        .end = divide_up(rows.end, group_rows)};

    if (!state.on_shards)
        loop_exclusive(export->array->loop);
    export->array->stripes->clients++;
    volume->bytes_on_shards += state.on_shards ? length : 0;
    run_branches(&state);
    volume->bytes_on_shards -= state.on_shards ? length : 0;
    export->array->stripes->clients--;
    if (export->array->layout->bare_data && run != read_group)
        ends_note_write(volume->array, export->index, offset, length);
    volume_leave(volume);
    return state.result;
}

/* The position of a widening does not move across a request that has passed the gate. */
static int run_request(struct export *export, uint64_t offset, uint64_t length, const uint8_t *data,
                       int (*run)(const struct client_request *, uint64_t), int64_t deadline)
{
    struct passage passage;

    gate_enter(export->array->loop, &export->volume->gate, &passage,
               (struct range){offset, offset + length});

    uint64_t position = is_running(export->volume) ? widening_position(export->array->label) : 0;
    uint64_t first = position > offset ? MIN(length, position - offset) : length;
    int result = run_in_one_shape(export, offset, first, data, run, deadline);

    if (!result && first < length)
        result = run_in_one_shape(export, offset + first, length - first,
                                  data ? data + first : NULL, run, deadline);
    gate_leave(&export->volume->gate, &passage);
    return result;
}

/* Returns `result`. */
static int count_request(const struct export *export, enum client_kind kind, uint64_t length,
                         int64_t began, int result)
{
    struct client_counters *counters = &export->array->counters->clients[kind];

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

    export->writes++;

    int result =
        run_request(export, payload->offset, payload->length, payload->data, write_group, NEVER);

    export->writes--;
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
static int is_hole(struct array *array, uint64_t offset)
{
    uint64_t row = geometry_export_rows(array->label, offset, 1).start;
    unsigned column = array->layout->export_column(array->label, offset);
    struct record_hold hold = {0};

    if (group_has_writer(array, row / array->stripes->group_rows))
        return 0; /* an abandoned write may yet land there */
    if (!row_is_recorded(array, row))
        return 1;

    int hole = records_hold(&hold, array, row, row + 1)
                   ? -EIO
                   : record_of(array, row)[column].state == BLOCK_UNWRITTEN;

    records_release(&hold);
    return hole;
}

static int find_extent(struct export *export, uint64_t offset, uint64_t length, uint64_t *run,
                       bool *hole)
{
    loop_exclusive(export->array->loop);

    int result = enter(export);

    *run = length;
    *hole = false;
    if (result)
        return result;

    struct volume *volume = export->volume;
    uint64_t block = export->limits.block_size;

    if (export->limits.has_holes) {
        uint64_t end = MIN(offset + length, offset + EXTENT_BLOCKS * block);
        uint64_t at = round_up(offset + 1, block);

        result = is_hole(export->array, offset);
        while (result >= 0 && at < end && is_hole(export->array, at) == result)
            at += block;
        *run = MIN(at - offset, length);
        *hole = result == 1;
    }
    volume_leave(volume);
    return MIN(result, 0);
}

int export_extent(struct export *export, uint64_t offset, uint64_t length, uint64_t *run,
                  bool *hole)
{
    struct passage passage;

    gate_enter(export->array->loop, &export->volume->gate, &passage,
               (struct range){offset, offset + length});

    int result = find_extent(export, offset, length, run, hole);

    gate_leave(&export->volume->gate, &passage);
    return result;
}

/* The last byte there can be is closed only while the volume is started anew. */
int export_flush(struct export *export)
{
    struct passage passage;

    gate_enter(export->array->loop, &export->volume->gate, &passage,
               (struct range){UINT64_MAX - 1, UINT64_MAX});
    gate_leave(&export->volume->gate, &passage);
    return is_running(export->volume) ? 0 : -EIO;
}
