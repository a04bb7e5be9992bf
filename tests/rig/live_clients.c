#include "membership/slowness.h"
#include "supervisor/supervisor.h"
#include "tests/rig/live_model.h"
#include "volume/volume.h"

#include <errno.h>
#include <inttypes.h>

#define LONGEST_CALL (256 * KIB)

enum call_kind {
    CALL_READ,
    CALL_EXTENT,
    CALL_WRITE,
    CALL_ZERO,
    CALL_TRIM,
};

struct call {
    struct live_model *model;
    enum call_kind kind;
    unsigned volume;
    struct access access;

    bool doomed; /* its connection may close while it is in flight */

    /* As it began. */
    bool excused;
    uint64_t lapses;
};

static const char *const call_words[] = {"read", "extent", "write", "zero", "trim"};

#define FOR_EACH_ROW(call, row)                                                                    \
    for (uint64_t row = (call)->access.offset / (call)->model->block;                              \
         !(call)->model->striped &&                                                                \
         (row) * (call)->model->block < (call)->access.offset + (call)->access.length;             \
         (row)++)

static struct shadow *shadow_of(const struct call *call)
{
    return call->model->volumes[call->volume].shadow;
}

static bool covers(const struct call *call, uint64_t row)
{
    uint64_t start = row * call->model->block;
    uint64_t end = MIN(start + call->model->block, call->model->volumes[call->volume].size);

    return call->access.offset <= start && end <= call->access.offset + call->access.length;
}

/* An unprotected block needs its own member, and a write to its row needs them all. */
static bool meets_unprotected(const struct call *call)
{
    const struct live_model *model = call->model;
    bool writes = call->kind >= CALL_WRITE;
    member_set needed = writes ? live_plain(model) : MEMBER(call->volume);

    FOR_EACH_ROW (call, row) {
        if (model->rows[row].unprotected && model->suspects & needed)
            return true;
        if (model->rows[row].forfeit & MEMBER(call->volume) && !(writes && covers(call, row)))
            return true;
    }
    return false;
}

static void trace_call(const struct call *call, const char *remark)
{
    const struct access *access = &call->access;
    size_t block = call->model->block;

    trace(TRACE_STEPS,
          "  client %u: %s export %u at %" PRIu64 "+%" PRIu64 " (blocks %" PRIu64 "-%" PRIu64
          ") %s",
          access->client, call_words[call->kind], call->volume, access->offset, access->length,
          access->offset / block, (access->offset + access->length - 1) / block, remark);
}

static void judge(const struct call *call, int result)
{
    struct live_model *model = call->model;

    trace_call(call, result ? strerror(-result) : "is done");
    if (!result || live_died(model) || (result == -ESHUTDOWN && model->closing) ||
        (result == -ECONNABORTED && call->doomed))
        return;
    require(result == -EIO &&
                (call->excused || call->lapses != model->lapses || meets_unprotected(call)),
            "client %u's %s fails within the promises: %s", call->access.client,
            call_words[call->kind], strerror(-result));
    model->tallies[LIVE_EXCUSED_ERRORS]++;
}

static void check(const struct call *call, const uint8_t *bytes, uint64_t length)
{
    call->model->tallies[LIVE_SETTLED_BLOCKS] +=
        shadow_check(shadow_of(call), &call->access, bytes, length, !live_died(call->model));
}

/* The simulated members are all alike in speed, so some are declared to be slow. That keeps
 * requests off the shards, so it is not done beside several. */
static void shift_slowness(struct live_model *model)
{
    struct array *array = supervisor_volume(model->bed->array)->array;

    if (model->bed->shards < 2 && sim_one_in(model->sim, 10) && array->view->online)
        member_set_slow(array, &array->members[sim_below(model->sim, array->columns)],
                        sim_one_in(model->sim, 2));
}

static void read_range(struct call *call, struct export *export)
{
    struct live_model *model = call->model;
    struct payload payload;

    if (!model->closing && model->bed->array)
        shift_slowness(model);
    shadow_begin_read(shadow_of(call), &call->access);

    loop_share(model->sim->loop);

    int result = export_read(export, call->access.offset, call->access.length, &payload);

    loop_exclusive(model->sim->loop);
    judge(call, result);
    if (!result) {
        check(call, payload.data, call->access.length);
        payload_give(export, &payload);
        model->tallies[LIVE_READS]++;
        model->tallies[LIVE_DEGRADED_READS] += (model->suspects & (model->away | model->gone)) != 0;
    }
    shadow_end_read(shadow_of(call), &call->access);
}

static void find_extent(struct call *call, struct export *export)
{
    uint64_t run = 0;
    bool hole = false;

    shadow_begin_read(shadow_of(call), &call->access);

    int result = export_extent(export, call->access.offset, call->access.length, &run, &hole);

    judge(call, result);
    require(result || (run && run <= call->access.length), "an extent of %" PRIu64 " bytes", run);
    if (!result && hole) {
        check(call, NULL, run);
        call->model->tallies[LIVE_HOLES]++;
    }
    shadow_end_read(shadow_of(call), &call->access);
}

static void count_write(const struct call *call)
{
    struct live_model *model = call->model;

    model->tallies[call->kind == CALL_WRITE ? LIVE_WRITES : LIVE_TRIMS]++;
    model->tallies[LIVE_DEGRADED_WRITES] += (model->suspects & (model->away | model->gone)) != 0;
    model->tallies[LIVE_WRITES_BESIDE_JOBS] += !model->closing && live_job_running(model->bed);
    FOR_EACH_ROW (call, row) {
        struct live_row *state = &model->rows[row];

        model->tallies[LIVE_UNSYNCED_WRITES] += state->unprotected;
        state->unprotected = false;
        if (covers(call, row) && state->forfeit & MEMBER(call->volume)) {
            state->forfeit &= ~MEMBER(call->volume);
            model->loss_rewritten = true;
        }
    }
}

/* Shared, as the daemon's connections are. */
static int send_change(struct loop *loop, enum call_kind kind, struct export *export,
                       const struct access *access)
{
    loop_share(loop);

    int result = kind == CALL_WRITE
                     ? live_write(export, access->offset, access->length, access->bytes)
                     : (kind == CALL_ZERO ? export_zero : export_trim)(export, access->offset,
                                                                       access->length);

    loop_exclusive(loop);
    return result;
}

/* A change on a connection of its own, which may close first. The later of the two frees it. */
struct doomed {
    struct live_model *model;
    struct export *export;
    enum call_kind kind;
    struct access access;
    int result;
    bool returned, abandoned;
    struct waiters waiters;
};

static void run_doomed(void *arg)
{
    struct doomed *doomed = arg;
    struct live_model *model = doomed->model;

    doomed->result = send_change(model->sim->loop, doomed->kind, doomed->export, &doomed->access);
    doomed->returned = true;
    export_close(doomed->export);
    free((void *)doomed->access.bytes);
    model->clients_alive--;
    model->clients_busy--;
    loop_wake(&model->operator_waiters);
    loop_wake(&doomed->waiters);
    if (doomed->abandoned)
        free(doomed);
}

/* Once it is abandoned, its blocks are old or new, and it must not land after any later call. */
static int send_and_abandon(struct call *call, struct export *export)
{
    struct live_model *model = call->model;
    struct doomed *doomed = NEW(struct doomed, 1);
    int64_t patience = (int64_t)sim_below(model->sim, MILLISECOND << sim_below(model->sim, 6));

    *doomed = (struct doomed){
        .model = model, .export = export, .kind = call->kind, .access = call->access};
    if (call->access.bytes)
        doomed->access.bytes =
            memcpy(NEW(uint8_t, call->access.length), call->access.bytes, call->access.length);
    model->clients_alive++;
    model->clients_busy++;
    loop_spawn(model->sim->loop, run_doomed, doomed);
    loop_wait(model->sim->loop, &doomed->waiters, model->sim->now + patience);
    if (!doomed->returned) {
        export_abandon(export);
        doomed->abandoned = true;
        model->tallies[LIVE_ABANDONED]++;
        return -ECONNABORTED;
    }

    int result = doomed->result;

    free(doomed);
    return result;
}

static void change_range(struct call *call, struct export *export)
{
    struct live_model *model = call->model;
    struct access *access = &call->access;
    struct export *own =
        call->doomed ? export_open(supervisor_volume(model->bed->array), call->volume) : NULL;
    uint8_t *bytes = NULL;

    if (call->kind == CALL_WRITE) {
        access->bytes = bytes = NEW(uint8_t, access->length);
        if (!sim_one_in(model->sim, 32))
            sim_fill(model->sim, bytes, access->length);
    }
    shadow_begin_write(shadow_of(call), access);
    model->writes_in_flight++;

    int result = own ? send_and_abandon(call, own)
                     : send_change(model->sim->loop, call->kind, export, access);

    model->writes_in_flight--;
    judge(call, result);
    shadow_end_write(shadow_of(call), access, !result);
    if (!result)
        count_write(call);
    free(bytes);
}

static struct export *open_export(struct live_client *client, unsigned volume)
{
    struct live_model *model = client->model;

    /* As the daemon does with a new connection. */
    while (!client->exports[volume] && !model->closing &&
           exports_are_paused(supervisor_volume(model->bed->array)))
        sim_sleep(model->sim, MILLISECOND);
    if (!client->exports[volume] && !model->closing)
        client->exports[volume] = export_open(supervisor_volume(model->bed->array), volume);
    if (client->exports[volume]) {
        const struct export_limits *limits = export_limits(client->exports[volume]);

        require((model->reshape ? limits->size >= model->volumes[volume].size
                                : limits->size == model->volumes[volume].size) &&
                    limits->has_holes == model->striped,
                "export %u has a size of %" PRIu64 ", and %s holes", volume, limits->size,
                limits->has_holes ? "has" : "has no");
    }
    return client->exports[volume];
}

static void close_exports(struct live_client *client)
{
    for (unsigned v = 0; v < LIVE_MAX_DATA; v++) {
        if (client->exports[v])
            export_close(client->exports[v]);
        client->exports[v] = NULL;
    }
}

static void make_call(struct live_client *client, enum call_kind kind, unsigned volume,
                      uint64_t offset, uint64_t length, bool doomed)
{
    struct live_model *model = client->model;
    struct export *export = open_export(client, volume);
    struct call call = {.model = model,
                        .kind = kind,
                        .volume = volume,
                        .access = {.client = client->index, .offset = offset, .length = length},
                        .doomed = doomed,
                        .lapses = model->lapses};

    call.excused = !live_must_serve(model) || meets_unprotected(&call);
    trace_call(&call, "begins");
    if (!export)
        judge(&call, model->closing ? -ESHUTDOWN : -EIO);
    else if (kind == CALL_READ)
        read_range(&call, export);
    else if (kind == CALL_EXTENT)
        find_extent(&call, export);
    else if (kind == CALL_TRIM && !model->striped)
        judge(&call, export_trim(export, offset, length));
    else
        change_range(&call, export);
}

/* Mostly near the hot spot, so that calls meet in rows and in blocks. */
static struct span choose_range(struct live_model *model, uint64_t size)
{
    struct sim *sim = model->sim;
    uint64_t stripe = model->striped ? model->k * model->bed->spec.chunk_size : 4 * model->block;
    uint64_t offset = sim_one_in(sim, 4) ? sim_below(sim, size)
                                         : (model->hot_spot + sim_below(sim, 2 * stripe)) % size;
    uint64_t unit = model->block, most = 3;

    switch (sim_below(sim, 8)) {
    case 0:
        unit = 1;
        most = sim_one_in(sim, 2) ? 100 : 3 * model->block;
        break;
    case 1:
        unit = SECTOR_BYTES;
        most = 24;
        break;
    case 2:
        most = 2 * stripe / model->block;
        break;
    case 3:
        unit = stripe;
        most = 2;
        break;
    default:
        break;
    }
    offset = round_down(offset, unit);

    uint64_t length = unit * (1 + sim_below(sim, most));

    return (struct span){offset, MIN(length, MIN(size - offset, MAX(stripe, LONGEST_CALL)))};
}

static void make_random_call(struct live_client *client)
{
    static const enum call_kind kinds[] = {CALL_READ,  CALL_READ,  CALL_EXTENT, CALL_WRITE,
                                           CALL_WRITE, CALL_WRITE, CALL_WRITE,  CALL_WRITE,
                                           CALL_WRITE, CALL_ZERO,  CALL_TRIM,   CALL_TRIM};
    struct live_model *model = client->model;
    enum call_kind kind = kinds[sim_below(model->sim, COUNT_OF(kinds))];
    unsigned volume = sim_below(model->sim, model->volume_count);

    /* A member that is being retired has no export. */
    while (!model->volumes[volume].size)
        volume = (volume + 1) % model->volume_count;

    struct span range = choose_range(model, model->volumes[volume].size);

    bool doomed = kind >= CALL_WRITE && sim_one_in(model->sim, 16);

    /* Only a call that spans many lock groups has some left to drop. */
    if (doomed && kind != CALL_WRITE && sim_one_in(model->sim, 4))
        range = (struct span){0, model->volumes[volume].size};
    if (shadow_crowded(model->volumes[volume].shadow, range.offset, range.length)) {
        kind = CALL_READ;
        doomed = false;
        range.length = MIN(range.length, LONGEST_CALL);
    }
    make_call(client, kind, volume, range.offset, range.length, doomed);
    if (!doomed || model->closing || live_died(model))
        return;

    /* The next connection goes straight for the end of that range. */
    uint64_t end = range.offset + range.length;
    uint64_t last = MAX(range.offset, round_down(end - 1, model->block));
    bool crowded = shadow_crowded(model->volumes[volume].shadow, last, end - last);

    make_call(client, crowded ? CALL_READ : kinds[sim_below(model->sim, COUNT_OF(kinds))], volume,
              last, end - last, false);
}

static void run_client(void *arg)
{
    struct live_client *client = arg;
    struct live_model *model = client->model;

    while (!model->closing) {
        if (!model->budget || live_died(model)) {
            loop_wake(&model->operator_waiters);
            loop_wait(model->sim->loop, &model->client_waiters, NEVER);
            continue;
        }
        model->budget--;
        model->clients_busy++;
        make_random_call(client);
        if (sim_one_in(model->sim, 3))
            sim_sleep(model->sim, (int64_t)sim_below(model->sim, 5 * MILLISECOND));
        model->clients_busy--;
    }
    close_exports(client);
    model->clients_alive--;
    loop_wake(&model->operator_waiters);
}

void live_start_clients(struct live_model *model)
{
    model->closing = false;
    model->budget = 0;
    model->clients_alive = 1 + sim_below(model->sim, LIVE_MAX_CLIENTS);
    for (unsigned i = 0; i < model->clients_alive; i++) {
        model->clients[i] = (struct live_client){.model = model, .index = i};
        loop_spawn(model->sim->loop, run_client, &model->clients[i]);
    }
    model->operator_client = (struct live_client){.model = model, .index = LIVE_MAX_CLIENTS};
}

void live_dismiss_clients(struct live_model *model)
{
    model->closing = true;
    loop_wake(&model->client_waiters);
    close_exports(&model->operator_client);
}

static void wait_for_clients(struct live_model *model)
{
    require(loop_wait(model->sim->loop, &model->operator_waiters, model->sim->now + LIVE_PATIENCE),
            "stuck: a client's call does not return");
}

void live_wait_for_dismissal(struct live_model *model)
{
    while (model->clients_alive)
        wait_for_clients(model);
}

void live_add_calls(struct live_model *model, unsigned calls)
{
    model->budget += calls;
    loop_wake(&model->client_waiters);
}

void live_wait_for_calls(struct live_model *model)
{
    while (model->clients_busy || (model->budget && !live_died(model)))
        wait_for_clients(model);
}

static void call_on_blocks(struct live_model *model, enum call_kind kind, unsigned volume,
                           uint64_t first, uint64_t count)
{
    uint64_t offset = first * model->block;

    if (count && !live_died(model))
        make_call(&model->operator_client, kind, volume, offset,
                  MIN(count * model->block, model->volumes[volume].size - offset), false);
}

/* A block that may fail is read alone, so that it is no excuse for its neighbours. */
static void read_blocks(struct live_model *model, unsigned volume, bool all)
{
    const struct live_volume *state = &model->volumes[volume];
    uint64_t blocks = divide_up(state->size, model->block), first = 0;

    for (uint64_t i = 0; i < blocks; i++) {
        bool wanted = all || shadow_in_doubt(state->shadow, i);
        bool alone = !model->striped && (model->rows[i].forfeit & MEMBER(volume) ||
                                         (model->rows[i].unprotected && model->suspects));

        if (wanted && !alone && (i - first) * model->block < LONGEST_CALL)
            continue;
        call_on_blocks(model, CALL_READ, volume, first, i - first);
        call_on_blocks(model, CALL_READ, volume, i, wanted);
        first = i + 1;
    }
    call_on_blocks(model, CALL_READ, volume, first, blocks - first);
}

void live_read_all(struct live_model *model)
{
    for (unsigned v = 0; v < model->volume_count; v++)
        read_blocks(model, v, true);
}

void live_read_doubtful(struct live_model *model)
{
    for (unsigned v = 0; v < model->volume_count; v++)
        read_blocks(model, v, false);
}

void live_rewrite_forfeits(struct live_model *model)
{
    for (uint64_t row = 0; row < model->row_count; row++)
        FOR_EACH_IN (model->rows[row].forfeit, index)
            call_on_blocks(model, CALL_WRITE, index, row, 1);
}

static void read_plain_member(struct live_model *model, unsigned index)
{
    const struct live_volume *volume = &model->volumes[index];
    const struct medium *medium = bed_medium(model->bed, index);
    uint8_t *bytes = NEW(uint8_t, model->block);

    trace(TRACE_STEPS, "%s is read alone", bed_name(model->bed, index));
    require(medium->current.size == volume->size, "its size is now %" PRIu64, medium->current.size);
    for (uint64_t row = 0; row * model->block < volume->size; row++) {
        struct access read = {.client = LIVE_MAX_CLIENTS, .offset = row * model->block};

        if ((model->rows[row].rotten | model->rows[row].forfeit) & MEMBER(index))
            continue;
        read.length = MIN(model->block, volume->size - read.offset);
        medium_read(medium, bytes, read.offset, read.length);
        shadow_begin_read(volume->shadow, &read);
        shadow_check(volume->shadow, &read, bytes, read.length, true);
        shadow_end_read(volume->shadow, &read);
    }
    model->tallies[LIVE_PLAIN_MEMBERS]++;
    free(bytes);
}

void live_read_plain_members(struct live_model *model)
{
    FOR_EACH_IN (live_plain(model) & ~model->suspects, index)
        read_plain_member(model, index);
}
