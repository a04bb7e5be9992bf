/* One parity with two meta files: a fault at each request, and then only one of the files. */
#include "runtime/util.h"
#include "supervisor/supervisor.h"
#include "tests/rig/live_bed.h"
#include "tests/rig/trial.h"
#include "tests/rig/unit.h"

#define BLOCK PAGE_BYTES
#define ROWS 12
#define WRITES 20

enum plot {
    PLOT_CUT,
    PLOT_BREAK_THEN_CUT, /* one file fails, and the power some requests later */
    PLOT_BREAK,          /* one file fails or hangs */
};

struct ambush {
    struct bed *bed;
    uint64_t at, seen;
    enum plot plot;
    uint64_t cut_at;
    unsigned victim; /* which of the two files */
    bool hangs;
};

static const char *meta_file(const struct bed *bed, unsigned which)
{
    return (which ? bed->spec.meta_copy : bed->spec.meta)[0];
}

static void observe(void *arg, struct medium *medium, const struct request *request)
{
    struct ambush *ambush = arg;
    struct bed *bed = ambush->bed;

    (void)medium;
    if (request->kind == REQUEST_READ && ambush->plot != PLOT_BREAK)
        return;
    if (ambush->plot != PLOT_CUT && ambush->seen == ambush->at) {
        struct medium *victim = disks_find(bed->disks, meta_file(bed, ambush->victim));

        *(ambush->hangs ? &victim->hung : &victim->broken) = true;
    }
    if (ambush->seen++ == ambush->cut_at)
        disks_cut_power(bed->disks);
}

static void arm(struct bed *bed, struct ambush *ambush)
{
    ambush->bed = bed;
    ambush->victim = sim_below(bed->sim, 2);
    ambush->hangs = ambush->plot == PLOT_BREAK && sim_one_in(bed->sim, 2);
    ambush->cut_at = ambush->plot == PLOT_CUT     ? ambush->at
                     : ambush->plot == PLOT_BREAK ? UINT64_MAX
                                                  : ambush->at + 1 + sim_below(bed->sim, 40);
    bed->disks->observe = observe;
    bed->disks->arg = ambush;
}

static void disarm(struct bed *bed)
{
    bed->disks->observe = NULL;
    for (unsigned which = 0; which < 2; which++) {
        struct medium *file = disks_find(bed->disks, meta_file(bed, which));

        if (file)
            file->broken = false;
        if (file && file->hung)
            disks_wake(bed->disks, file);
    }
}

static void run_any(struct bed *bed, enum job_kind kind)
{
    json_decref(bed_job(bed, &(struct job_request){.kind = kind}).json);
}

static void restart(struct bed *bed)
{
    bed_shut_down(bed);
    disarm(bed);
    bed_boot(bed);
}

/* Without copies of the ends, the data can come back only through the records and the parity. */
static void begin(struct bed *bed, struct trial *trial, bool exported)
{
    *trial = (struct trial){
        .k = 2, .m = 1, .rows = ROWS, .block_size = BLOCK, .meta_files = 2, .most_empty = true};
    trial_begin(bed, trial);
    bed_shut_down(bed);
    bed->spec.no_copies = true;
    bed_boot(bed);
    trial_job(bed, JOB_SYNC);
    bed->spec.export = exported;
}

/* Whether status stands by both files. If so, either may be taken away. */
static bool has_both(struct bed *bed)
{
    struct reply status = bed_status(bed);
    const char *detail = json_string_value(reply_member(status, bed->spec.k, "detail"));
    bool both = !detail || !(strstr(detail, "meta file") || strstr(detail, "until a scrub"));

    require(!json_object_get(status.json, "error"), "it does not open: %s", reply_text(status));
    json_decref(status.json);
    return both;
}

static void cut_a_sync(struct bed *bed, void *arg)
{
    struct ambush *ambush = arg;
    struct trial trial;
    uint8_t old[ROWS * BLOCK], found[BLOCK];

    begin(bed, &trial, false);
    memcpy(old, trial.columns[0], sizeof old);
    for (unsigned row = 0; row < ROWS; row += 3)
        trial_edit(bed, &trial, 0, row);
    bed->slot_rows = bed->slots = 1;
    restart(bed);
    arm(bed, ambush);

    struct reply sync = bed_job(bed, &(struct job_request){.kind = JOB_SYNC});

    if (ambush->plot == PLOT_BREAK) {
        require(!json_object_get(sync.json, "error"), "the sync stops: %s", reply_text(sync));
        memcpy(old, trial.columns[0], sizeof old);
        disarm(bed);
    }
    json_decref(sync.json);
    restart(bed);
    if (has_both(bed) && sim_one_in(bed->sim, 2)) {
        struct ambush second = {.at = sim_below(bed->sim, 60)};

        arm(bed, &second);
        run_any(bed, JOB_SYNC);
        restart(bed);
    }
    if (has_both(bed))
        disks_unplug(bed->disks, meta_file(bed, sim_below(bed->sim, 2)));
    disks_unplug(bed->disks, bed->spec.path[0]);
    restart(bed);

    struct reply report = bed_job(bed, &(struct job_request){.kind = JOB_REBUILD});

    require(!json_object_get(report.json, "error") &&
                !json_array_size(json_object_get(report.json, "lost")),
            "the rebuild falls short: %s", reply_text(report));
    json_decref(report.json);
    for (size_t at = 0; at < sizeof old; at += BLOCK) {
        medium_read(bed_medium(bed, 0), found, at, BLOCK);
        require(!memcmp(found, old + at, BLOCK) || !memcmp(found, trial.columns[0] + at, BLOCK),
                "the block at %zu is neither old nor new", at);
    }
    trial_end(bed, &trial);
}

static void cut_a_growth(struct bed *bed, void *ambush)
{
    struct trial trial;

    begin(bed, &trial, false);
    trial.sizes[0] = 10 * trial_bytes(&trial);
    medium_edit(bed_medium(bed, 0), NULL, trial.sizes[0], 0);
    bed->spec.no_copies = false;
    bed->slot_rows = 50;
    restart(bed);
    arm(bed, ambush);
    run_any(bed, JOB_SYNC);
    restart(bed);
    trial_job(bed, JOB_SYNC);
    disks_unplug(bed->disks, meta_file(bed, sim_below(bed->sim, 2)));
    disks_unplug(bed->disks, bed->spec.path[1]);
    run_any(bed, JOB_REBUILD);
    trial_job(bed, JOB_SCRUB);
    trial_check(bed, &trial);
    trial_end(bed, &trial);
}

/* The file that is being made is absent, or stale. It must never be taken for a stranger's. */
static void cut_a_remaking(struct bed *bed, void *ambush)
{
    struct trial trial;

    begin(bed, &trial, false);

    unsigned which = sim_below(bed->sim, 2);
    struct medium *stale = disks_unplug(bed->disks, meta_file(bed, which));

    trial_edit(bed, &trial, 0, 1);
    run_any(bed, JOB_SYNC);
    if (sim_one_in(bed->sim, 2))
        disks_bind(bed->disks, meta_file(bed, which), stale);
    arm(bed, ambush);
    run_any(bed, JOB_REBUILD);
    restart(bed);
    run_any(bed, JOB_REBUILD);
    run_any(bed, JOB_SCRUB);
    trial_job(bed, JOB_REBUILD);
    disks_unplug(bed->disks, meta_file(bed, !which));
    disks_unplug(bed->disks, bed->spec.path[0]);
    run_any(bed, JOB_REBUILD);
    trial_job(bed, JOB_SCRUB);
    trial_check(bed, &trial);
    trial_end(bed, &trial);
}

static void serve(struct bed *bed)
{
    live_boot(bed, MIB);
    json_decref(bed_status(bed).json);
}

struct client {
    struct bed *bed;
    uint8_t acked[ROWS], sent[ROWS]; /* the byte that fills each block, or 0 */
    bool done;
};

static void write_blocks(void *arg)
{
    struct client *client = arg;
    struct export *export = export_open(supervisor_volume(client->bed->array), 0);
    uint8_t bytes[BLOCK];

    for (uint8_t byte = 1; export && byte <= WRITES; byte++) {
        unsigned row = sim_below(client->bed->sim, ROWS);

        client->sent[row] = byte;
        if (live_write(export, row * BLOCK, BLOCK, memset(bytes, byte, BLOCK)))
            break;
        client->acked[row] = byte;
    }
    if (export)
        export_close(export);
    client->done = true;
}

/* Half of the time, the mirror is being made while the client writes. */
static void cut_a_volume(struct bed *bed, void *arg)
{
    struct ambush *ambush = arg;
    struct trial trial;
    struct client client = {.bed = bed};
    bool remakes = ambush->plot != PLOT_BREAK && sim_one_in(bed->sim, 2);

    begin(bed, &trial, true);
    bed_shut_down(bed);
    if (remakes)
        disks_bind(bed->disks, meta_file(bed, 1), disks_add(bed->disks, NULL, true, 0));
    serve(bed);
    arm(bed, ambush);
    loop_spawn(bed->sim->loop, write_blocks, &client);
    if (remakes)
        json_decref(
            bed_finish_job(bed, live_start_job(bed, &(struct job_request){.kind = JOB_REBUILD}))
                .json);
    while (!client.done)
        sim_sleep(bed->sim, MILLISECOND);
    require(ambush->plot != PLOT_BREAK || memchr(client.acked, WRITES, ROWS), "a write has failed");
    disks_cut_power(bed->disks);
    live_shut_down(bed);
    disarm(bed);
    bed_boot(bed);
    if (has_both(bed))
        disks_unplug(bed->disks, meta_file(bed, sim_below(bed->sim, 2)));
    bed_shut_down(bed);
    disks_unplug(bed->disks, bed->spec.path[0]);
    serve(bed);

    struct reply report =
        bed_finish_job(bed, live_start_job(bed, &(struct job_request){.kind = JOB_REBUILD}));

    require(!json_object_get(report.json, "error"), "the rebuild fails: %s", reply_text(report));
    json_decref(report.json);
    live_shut_down(bed);
    bed_boot(bed);
    for (unsigned row = 0; row < ROWS; row++) {
        uint8_t found[BLOCK];

        require(bed_medium(bed, 0), "data1 was not rebuilt");
        medium_read(bed_medium(bed, 0), found, row * BLOCK, BLOCK);
        require((!memcmp(found, found + 1, BLOCK - 1) && found[0] &&
                 (found[0] == client.acked[row] || found[0] == client.sent[row])) ||
                    (!client.acked[row] && !memcmp(found, trial.columns[0] + row * BLOCK, BLOCK)),
                "row %u has lost a write", row);
    }
    trial_end(bed, &trial);
}

static void at_each_request(void (*play)(struct bed *bed, void *ambush), enum plot plot,
                            unsigned stride)
{
    struct ambush ambush = {.seen = 1};
    uint64_t at = 0;

    for (; ambush.seen > ambush.at; at += stride) {
        ambush = (struct ambush){.at = at, .plot = plot};
        live_run(setting("GPURAID_TEST_SEED", 1) << 32 | at, play, &ambush);
    }
    assert_true(at > 20);
}

static void either_file_is_enough_after_a_cut_in_a_sync(void **state)
{
    (void)state;
    at_each_request(cut_a_sync, PLOT_CUT, 1);
    at_each_request(cut_a_growth, PLOT_CUT, 3);
}

static void either_file_has_every_acknowledged_write(void **state)
{
    (void)state;
    at_each_request(cut_a_volume, PLOT_CUT, 2);
}

static void a_file_that_has_missed_a_write_is_not_relied_on(void **state)
{
    (void)state;
    at_each_request(cut_a_sync, PLOT_BREAK_THEN_CUT, 1);
    at_each_request(cut_a_volume, PLOT_BREAK_THEN_CUT, 3);
}

static void jobs_and_clients_go_on_when_either_file_fails_or_hangs(void **state)
{
    (void)state;
    at_each_request(cut_a_sync, PLOT_BREAK, 1);
    at_each_request(cut_a_volume, PLOT_BREAK, 2);
}

static void a_file_that_was_half_made_is_made_again(void **state)
{
    (void)state;
    at_each_request(cut_a_remaking, PLOT_CUT, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(either_file_is_enough_after_a_cut_in_a_sync),
        cmocka_unit_test(either_file_has_every_acknowledged_write),
        cmocka_unit_test(a_file_that_has_missed_a_write_is_not_relied_on),
        cmocka_unit_test(jobs_and_clients_go_on_when_either_file_fails_or_hangs),
        cmocka_unit_test(a_file_that_was_half_made_is_made_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
