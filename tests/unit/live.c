/* Served arrays whose members leave and return, one story to a test. */
#include "runtime/util.h"
#include "supervisor/supervisor.h"
#include "tests/rig/live_bed.h"
#include "tests/rig/unit.h"

#include <errno.h>

#define BLOCK 4096
#define DISKS 4
#define DATA 2
#define SPARE DISKS
#define SPARE_DELAY (600 * SECOND)
#define ROW_BYTES ((uint64_t)DATA * BLOCK)
#define FILLED_ROWS 200

/* A 2+2 striped array whose chunks are one block, so that row n is at n * ROW_BYTES. */
struct story {
    struct bed *bed;
    struct export *export;
    struct medium *media[DISKS + 1]; /* the last is the spare, in a story that has one */
    uint64_t data_offset;
    uint8_t truth[FILLED_ROWS * ROW_BYTES];
    /* By row: the disks whose blocks were read and written. */
    uint8_t read[FILLED_ROWS], written[FILLED_ROWS];
    unsigned most_in_flight;
    unsigned until_emptied; /* the first disk is, after so many more of its reads and writes */
};

static void observe(void *arg, struct medium *medium, const struct request *request)
{
    struct story *story = arg;
    const struct occurrence *other;
    unsigned in_flight = 1;

    if (request->kind != REQUEST_READ && request->kind != REQUEST_WRITE)
        return;
    if (medium == story->media[0] && story->until_emptied && !--story->until_emptied) {
        uint64_t size = medium->current.size;

        medium_edit(medium, NULL, 0, 0);
        medium_edit(medium, NULL, size, 0);
    }
    TAILQ_FOREACH (other, &story->bed->sim->future, link)
        in_flight++;
    story->most_in_flight = MAX(story->most_in_flight, in_flight);
    for (unsigned disk = 0; disk < DISKS; disk++) {
        for (uint64_t at = 0; medium == story->media[disk] && at < request->length; at += BLOCK) {
            uint64_t row = (request->offset + at - story->data_offset) / BLOCK;

            if (row < FILLED_ROWS)
                (request->kind == REQUEST_READ ? story->read : story->written)[row] |= 1U << disk;
        }
    }
}

static bool state_is(struct story *story, const char *word)
{
    struct reply status = bed_status(story->bed);
    bool same = json_says(json_object_get(status.json, "state"), word);

    trace(TRACE_STEPS, "%s", reply_text(status));
    json_decref(status.json);
    return same;
}

static bool run_job(struct story *story, enum job_kind kind, unsigned disks)
{
    struct job_request request = {.kind = kind};

    for (unsigned disk = 0; disk < DISKS; disk++)
        request.named[disk] = disks >> disk & 1;

    struct reply report = bed_finish_job(story->bed, live_start_job(story->bed, &request));
    bool done = !json_object_get(report.json, "error");

    json_decref(report.json);
    json_decref(bed_status(story->bed).json);
    return done;
}

static void start(struct story *story)
{
    live_boot(story->bed, MIB);
    json_decref(bed_status(story->bed).json);
}

static void stop(struct story *story)
{
    if (story->export)
        export_close(story->export);
    story->export = NULL;
    live_shut_down(story->bed);
}

static struct export *export_of(struct story *story)
{
    if (!story->export)
        story->export = export_open(supervisor_volume(story->bed->array), 0);
    require(story->export, "the array does not serve");
    return story->export;
}

static void write_rows(struct story *story, uint64_t first, unsigned count)
{
    for (uint64_t row = first; row < first + count; row++) {
        uint8_t *bytes = story->truth + row * ROW_BYTES;

        sim_fill(story->bed->sim, bytes, ROW_BYTES);
        require(!live_write(export_of(story), row * ROW_BYTES, ROW_BYTES, bytes), "a write fails");
    }
}

static void check_all(struct story *story)
{
    struct payload payload;

    for (uint64_t at = 0; at < sizeof story->truth; at += ROW_BYTES) {
        require(!export_read(export_of(story), at, ROW_BYTES, &payload), "a read fails");
        require(memcmp(payload.data, story->truth + at, ROW_BYTES) == 0, "wrong bytes");
        payload_give(story->export, &payload);
    }
}

/* Those that are not in `disks` are unplugged. */
static void connect_only(struct story *story, unsigned disks)
{
    for (unsigned disk = 0; disk < DISKS; disk++) {
        if (disks >> disk & 1)
            disks_bind(story->bed->disks, story->bed->spec.path[disk], story->media[disk]);
        else
            disks_unplug(story->bed->disks, story->bed->spec.path[disk]);
    }
}

static void let_time_pass(struct story *story)
{
    sim_sleep(story->bed->sim, 60 * SECOND);
    live_wait_for_job(story->bed);
}

static void check_with_only(struct story *story, unsigned disks)
{
    stop(story);
    connect_only(story, disks);
    start(story);
    require(run_job(story, JOB_FAIL, ~disks), "the absent ones cannot be confirmed");
    check_all(story);
}

static void a_catch_up_touches_only_missed_rows(struct story *story)
{
    const uint64_t first = 120, count = 5;

    /* Or the writes just before it left would count as missed. */
    stop(story);
    start(story);
    connect_only(story, 0xe);
    write_rows(story, first, count);
    require(state_is(story, "degraded"), "not degraded");
    memset(story->read, 0, sizeof story->read);
    memset(story->written, 0, sizeof story->written);
    connect_only(story, 0xf);
    let_time_pass(story);
    for (uint64_t row = 0; row < FILLED_ROWS; row++) {
        bool missed = row - first < count;

        require(story->written[row] == missed && (story->read[row] != 0) == missed,
                "row %u was read on disks %#x, and written on %#x", (unsigned)row, story->read[row],
                story->written[row]);
    }
    require(state_is(story, "healthy"), "not healthy");
    check_with_only(story, 0x3);
}

static void a_degraded_row_is_read_in_one_go(struct story *story)
{
    check_with_only(story, 0xe);
    let_time_pass(story);
    story->most_in_flight = 0;
    check_all(story);
    require(story->most_in_flight == DISKS - 1, "%u reads at once", story->most_in_flight);
}

static void a_member_returns_across_a_cut(struct story *story)
{
    connect_only(story, 0xd);
    write_rows(story, 0, FILLED_ROWS / 2);
    disks_cut_power(story->bed->disks);
    stop(story);
    connect_only(story, 0xf);
    start(story);
    check_all(story);
    let_time_pass(story);
    require(state_is(story, "healthy"), "not healthy");
    check_with_only(story, 0xa);
}

static void a_member_taken_out_waits_for_a_rebuild(struct story *story)
{
    require(run_job(story, JOB_FAIL, 0x4), "it cannot be taken out");
    memset(story->written, 0, sizeof story->written);
    write_rows(story, 10, 1);
    let_time_pass(story);
    require(state_is(story, "degraded") && story->written[10] == 0xb, "it came back by itself");
    require(run_job(story, JOB_REBUILD, 0x4) && state_is(story, "healthy"), "it is not rebuilt");
    check_with_only(story, 0xc);
}

/* The disk misses a write. Returns whether the array has taken it back by itself. */
static bool returns_unasked(struct story *story, unsigned disk)
{
    const char *path = story->bed->spec.path[disk];

    disks_unplug(story->bed->disks, path);
    write_rows(story, 10, 1);
    require(state_is(story, "degraded"), "not degraded");
    disks_bind(story->bed->disks, path, story->media[disk]);
    let_time_pass(story);
    return state_is(story, "healthy");
}

static void returns_count_against_a_disk_and_not_its_successor(struct story *story)
{
    for (unsigned times = 0; times < 3; times++)
        require(returns_unasked(story, 0), "it is not taken back after %u returns", times);
    require(!returns_unasked(story, 0), "it is taken back a fourth time");
    sim_sleep(story->bed->sim, SPARE_DELAY);
    let_time_pass(story);
    require(state_is(story, "healthy"), "the spare has not taken over");
    require(returns_unasked(story, SPARE), "the spare is not taken back");
    check_all(story);
}

static void an_export_outlives_its_enclosure(struct story *story)
{
    struct payload payload;

    connect_only(story, 0x1);
    require(export_read(story->export, 0, ROW_BYTES, &payload) == -EIO, "a read does not fail");
    require(state_is(story, "failed") && !live_serving(story->bed), "it has not stopped");
    connect_only(story, 0xf);
    let_time_pass(story);
    check_all(story);
    require(state_is(story, "healthy"), "not healthy");
}

static void run_alone(struct story *story, unsigned disks, uint64_t row)
{
    stop(story);
    connect_only(story, disks);
    start(story);
    let_time_pass(story);
    require(!live_serving(story->bed), "half of the members serve, unconfirmed");
    require(run_job(story, JOB_FAIL, ~disks), "the absent ones cannot be confirmed");
    write_rows(story, row, 1);
}

/* The operator confirms both halves, which is a mistake that the array must not make worse. */
static void a_split_is_not_merged(struct story *story)
{
    uint64_t changes[DISKS];

    run_alone(story, 0x3, 7);
    run_alone(story, 0xc, 7);
    stop(story);
    connect_only(story, 0xf);
    for (unsigned disk = 0; disk < DISKS; disk++)
        changes[disk] = story->media[disk]->changes;
    start(story);
    let_time_pass(story);
    require(!live_serving(story->bed) && state_is(story, "failed"), "it has chosen a side");
    for (unsigned disk = 0; disk < DISKS; disk++)
        require(story->media[disk]->changes == changes[disk], "it writes to a split array");
    check_with_only(story, 0xc);
}

/* The marks give the row a transaction that the absent member lacks, though it lacks no block. */
static void a_returning_member_restores_what_was_marked_lost(struct story *story)
{
    struct payload payload;

    stop(story);
    start(story);
    connect_only(story, 0x7);
    require(state_is(story, "degraded"), "not degraded");
    medium_rot(story->media[0], story->data_offset);
    medium_rot(story->media[1], story->data_offset);
    require(export_read(export_of(story), 0, ROW_BYTES, &payload) == -EIO, "a read does not fail");
    connect_only(story, 0xf);
    let_time_pass(story);
    require(state_is(story, "healthy"), "not healthy");
    check_all(story);
}

/* At each request of a write and its checkpoint in turn, the rewriting of its labels among them. */
static void a_member_is_made_whole_whenever_it_is_emptied(struct story *story)
{
    unsigned moments = 0;

    do {
        stop(story);
        start(story);
        story->until_emptied = ++moments;
        write_rows(story, 0, 1);
        let_time_pass(story);
        if (story->until_emptied)
            break;
        state_is(story, "healthy");
        let_time_pass(story);

        struct reply scrub = bed_finish_job(
            story->bed, live_start_job(story->bed, &(struct job_request){.kind = JOB_SCRUB}));

        require(scrub.outcome == OUTCOME_OK, "emptied at request %u: %s", moments,
                reply_text(scrub));
        json_decref(scrub.json);
    } while (moments < 100);
    story->until_emptied = 0;
    require(moments > 8 && moments < 100, "%u requests are not a checkpoint's", moments);
}

static void keep_reading(struct story *story)
{
    struct payload payload;

    /* Of space that was never written, so it takes nothing from the members. */
    while (live_job_running(story->bed)) {
        require(!export_read(story->export, 3 * MIB, BLOCK, &payload), "a read fails");
        payload_give(story->export, &payload);
        sim_sleep(story->bed->sim, MILLISECOND);
    }
}

static int64_t time_scrub(struct story *story, bool with_client)
{
    sim_sleep(story->bed->sim, SECOND);

    int64_t began = story->bed->sim->now;
    struct job *job = live_start_job(story->bed, &(struct job_request){.kind = JOB_SCRUB});

    if (with_client)
        keep_reading(story);
    json_decref(bed_finish_job(story->bed, job).json);
    return story->bed->sim->now - began;
}

/* The times are the simulation's, and the same in every run. */
static void a_scrub_yields_to_a_client(struct story *story)
{
    int64_t alone = time_scrub(story, false), beside = time_scrub(story, true);

    require(beside > 2 * alone, "%d ms beside a client, and %d alone", (int)(beside / MILLISECOND),
            (int)(alone / MILLISECOND));
}

/* The simulated engine has room for twice its slots, and for the one transaction that may be
 * running. */
static void a_scrub_that_yields_leaves_slots_to_others(struct story *story)
{
    struct bed *bed = story->bed;
    struct job *job = live_start_job(bed, &(struct job_request){.kind = JOB_SCRUB});
    struct payload payload;
    unsigned tries = 0;

    for (; live_job_running(bed); tries++) {
        struct slot *slots = NEW(struct slot, 2 * bed->slots);

        require(!export_read(story->export, 3 * MIB, BLOCK, &payload), "a read fails");
        payload_give(story->export, &payload);

        int64_t asked = bed->sim->now;

        for (unsigned i = 0; i < 2 * bed->slots; i++)
            require(
                !slot_take(bed->env.compute, 2 * DISKS - DATA, BLOCK, bed->slot_rows, &slots[i]),
                "no slot");
        require(bed->sim->now == asked, "the scrub holds slots that it is not using");
        for (unsigned i = 0; i < 2 * bed->slots; i++)
            slot_give(bed->env.compute, &slots[i]);
        free(slots);
        sim_sleep(bed->sim, MILLISECOND);
    }
    require(tries > 10, "the scrub ended too soon to show it");
    json_decref(bed_finish_job(bed, job).json);
}

struct plot {
    void (*tell)(struct story *story);
    unsigned spares;
};

static void set_the_scene(struct bed *bed, void *arg)
{
    const struct plot *plot = arg;
    struct story *story = NEW(struct story, 1);

    story->bed = bed;
    live_shape_striped(bed, DATA, DISKS - DATA, plot->spares, BLOCK, BLOCK);
    bed->spec.spare_delay = SPARE_DELAY;
    for (unsigned disk = 0; disk < DISKS + plot->spares; disk++)
        story->media[disk] =
            disks_add(bed->disks, bed->spec.path[disk], false, live_member_bytes(2 * MIB));
    start(story);
    require(run_job(story, JOB_CREATE, 0), "no array");

    struct reply status = bed_status(bed);

    story->data_offset = (uint64_t)json_integer_value(reply_member(status, 0, "data_offset"));
    json_decref(status.json);
    bed->disks->observe = observe;
    bed->disks->arg = story;
    write_rows(story, 0, FILLED_ROWS);
    plot->tell(story);
    stop(story);
    free(story);
}

static void tell(void **state)
{
    live_run(setting("GPURAID_TEST_SEED", 1), set_the_scene, *state);
}

#define STORY(function, ...)                                                                       \
    {                                                                                              \
        .name = #function, .test_func = tell,                                                      \
        .initial_state = &(struct plot){.tell = function, __VA_ARGS__},                            \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORY(a_catch_up_touches_only_missed_rows),
        STORY(a_degraded_row_is_read_in_one_go),
        STORY(a_member_returns_across_a_cut),
        STORY(a_member_taken_out_waits_for_a_rebuild),
        STORY(returns_count_against_a_disk_and_not_its_successor, .spares = 1),
        STORY(an_export_outlives_its_enclosure),
        STORY(a_split_is_not_merged),
        STORY(a_returning_member_restores_what_was_marked_lost),
        STORY(a_member_is_made_whole_whenever_it_is_emptied),
        STORY(a_scrub_yields_to_a_client),
        STORY(a_scrub_that_yields_leaves_slots_to_others),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
