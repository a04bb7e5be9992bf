/* Meetings of faults that the model leaves out or seldom draws, tried at each request of a sync. */
#include "format/record.h"
#include "layout/geometry.h"
#include "runtime/util.h"
#include "tests/rig/trial.h"
#include "tests/rig/unit.h"

/* Something that happens once, as the request numbered `at` takes effect. */
struct ambush {
    struct trial trial;
    struct bed *bed;
    void (*strike)(struct bed *bed);
    bool only_flushes; /* count as requests, since a cut has most to undo just before one */

    uint64_t at, seen, round;
};

static void observe(void *arg, struct medium *medium, const struct request *request)
{
    struct ambush *ambush = arg;

    (void)medium;
    if (ambush->only_flushes && request->kind != REQUEST_FLUSH)
        return;
    if (ambush->seen++ == ambush->at)
        ambush->strike(ambush->bed);
}

static void run_any(struct bed *bed, const struct job_request *request)
{
    json_decref(bed_job(bed, request).json);
}

static void run_into(struct bed *bed, enum job_kind kind, struct ambush *ambush)
{
    ambush->bed = bed;
    bed->disks->observe = observe;
    bed->disks->arg = ambush;
    run_any(bed, &(struct job_request){.kind = kind});
    bed->disks->observe = NULL;
}

static void sync_into(struct bed *bed, struct ambush *ambush)
{
    run_into(bed, JOB_SYNC, ambush);
}

static void restart(struct bed *bed)
{
    bed_shut_down(bed);
    bed_boot(bed);
}

/* Whatever the fault left, the usual steps must give back every byte. */
static void recover(struct bed *bed, struct trial *trial)
{
    restart(bed);
    run_any(bed, &(struct job_request){.kind = JOB_REBUILD});
    run_any(bed, &(struct job_request){.kind = JOB_SYNC});
    run_any(bed, &(struct job_request){.kind = JOB_SCRUB, .repair = true});
    trial_check(bed, trial);
    trial_end(bed, trial);
}

static void at_each_request(struct ambush model, unsigned stride,
                            void (*play)(struct bed *bed, void *ambush))
{
    for (struct ambush ambush;; model.at += stride) {
        ambush = model;
        bed_run(model.round << 32 | model.at, false, play, &ambush);
        if (ambush.seen <= ambush.at)
            break;
    }
    assert_true(model.at > (model.only_flushes ? 2 : 20));
}

static void cut_power(struct bed *bed)
{
    disks_cut_power(bed->disks);
}

static void cut_then_rot_a_log(struct bed *bed, void *arg)
{
    struct ambush *ambush = arg;
    struct trial *trial = &ambush->trial;

    trial_begin(bed, trial);
    trial_job(bed, JOB_SYNC);
    for (unsigned row = 0; row < trial->rows; row += 3)
        trial_edit(bed, trial, 0, row);
    sync_into(bed, ambush);
    medium_rot(bed_medium(bed, trial->k), LOG_OFFSET + sim_below(bed->sim, 3 * PAGE_BYTES));
    recover(bed, trial);
}

static void a_log_that_rots_after_a_cut_leaves_no_wrong_parity(void **state)
{
    struct trial trial = {.k = 2, .m = 2, .rows = 10, .block_size = 4096};

    (void)state;
    at_each_request((struct ambush){.trial = trial, .strike = cut_power}, 1, cut_then_rot_a_log);
}

/* Parity grows over the place of the records, which have to move first. */
static void grow_then_lose_a_member(struct bed *bed, void *arg)
{
    struct ambush *ambush = arg;
    struct trial *trial = &ambush->trial;

    bed->slot_rows = 50;
    trial_begin(bed, trial);
    trial_job(bed, JOB_SYNC);
    trial->sizes[0] = 10 * trial_bytes(trial);
    medium_edit(bed_medium(bed, 0), NULL, trial->sizes[0], 0);
    sync_into(bed, ambush);
    disks_bind(bed->disks, bed->spec.path[1], NULL);
    recover(bed, trial);
}

static void a_cut_while_parity_grows_loses_nothing(void **state)
{
    struct ambush ambush = {.trial = {.k = 2, .m = 1, .rows = 10, .block_size = 4096},
                            .strike = cut_power};

    (void)state;
    for (; ambush.round < 3; ambush.round++)
        at_each_request(ambush, 1, grow_then_lose_a_member);
    for (ambush.only_flushes = true; ambush.round < 80; ambush.round++)
        at_each_request(ambush, 1, grow_then_lose_a_member);
}

/* No log holds the marks that a scrub makes. A record that lies in two sectors can be torn. */
static void mark_rot_in_records_that_span_sectors(struct bed *bed, void *arg)
{
    struct ambush *ambush = arg;
    struct trial *trial = &ambush->trial;
    struct label shape = {.k = trial->k, .m = trial->m};

    trial_begin(bed, trial);
    trial_job(bed, JOB_SYNC);
    for (unsigned row = 0; row < trial->rows; row++)
        if (record_offset(&shape, row) % SECTOR_BYTES + record_bytes(&shape) > SECTOR_BYTES)
            medium_rot(bed_medium(bed, 0), (uint64_t)row * trial->block_size);
    run_into(bed, JOB_SCRUB, ambush);
    recover(bed, trial);
}

static void a_cut_does_not_tear_both_copies_of_a_record(void **state)
{
    struct ambush ambush = {.trial = {.k = 2, .m = 1, .rows = 78, .block_size = 4096},
                            .strike = cut_power,
                            .only_flushes = true};

    (void)state;
    for (; ambush.round < 40; ambush.round++)
        at_each_request(ambush, 1, mark_rot_in_records_that_span_sectors);
}

/* A label that counts the new rows must not reach the disk before the last copy of their records.
 */
static void cut_a_first_sync(struct bed *bed, void *arg)
{
    struct ambush *ambush = arg;

    trial_begin(bed, &ambush->trial);
    sync_into(bed, ambush);
    restart(bed);
    trial_job(bed, JOB_SYNC);
    trial_job(bed, JOB_SCRUB);
    trial_check(bed, &ambush->trial);
    trial_end(bed, &ambush->trial);
}

static void a_cut_in_a_first_sync_leaves_no_damage(void **state)
{
    struct ambush ambush = {.trial = {.k = 2, .m = 1, .rows = 10, .block_size = 4096},
                            .strike = cut_power,
                            .only_flushes = true};

    (void)state;
    for (; ambush.round < 20; ambush.round++)
        at_each_request(ambush, 1, cut_a_first_sync);
}

/* Two blocks of the first row are left only in their copies, which the growth has to move. */
static void grow_over_the_only_copies(struct bed *bed, void *arg)
{
    struct ambush *ambush = arg;
    struct trial *trial = &ambush->trial;
    uint8_t found[PAGE_BYTES];

    bed->slot_rows = 50;
    trial_begin(bed, trial);
    trial_job(bed, JOB_SYNC);
    medium_rot(bed_medium(bed, 1), 0);
    medium_rot(bed_medium(bed, 2), 0);
    medium_edit(bed_medium(bed, 0), NULL, 100 * trial_bytes(trial), 0);
    sync_into(bed, ambush);
    restart(bed);
    run_any(bed, &(struct job_request){.kind = JOB_SCRUB, .repair = true});
    for (unsigned c = 1; c < trial->k; c++) {
        medium_read(bed_medium(bed, c), found, 0, sizeof found);
        require(!memcmp(found, trial->columns[c], sizeof found), "%s has lost its first block",
                bed_name(bed, c));
    }
    trial_end(bed, trial);
}

static void a_cut_while_the_copies_move_loses_none(void **state)
{
    struct ambush ambush = {
        .trial = {.k = 3, .m = 1, .rows = 4, .block_size = PAGE_BYTES, .most_empty = true},
        .strike = cut_power};

    (void)state;
    for (; ambush.round < 3; ambush.round++)
        at_each_request(ambush, 1, grow_over_the_only_copies);
}

static void hang_first_parity(struct bed *bed)
{
    bed_medium(bed, bed->spec.k)->hung = true;
}

/* The row needs both parities to restore the rotten block. */
static void sync_an_edit_beside_rot(struct bed *bed, void *arg)
{
    struct ambush *ambush = arg;
    struct trial *trial = &ambush->trial;

    trial_begin(bed, trial);
    trial_job(bed, JOB_SYNC);
    trial_edit(bed, trial, 0, 1);
    medium_rot(bed_medium(bed, 1), trial->block_size);
    sync_into(bed, ambush);
    recover(bed, trial);
}

static void a_hung_parity_member_does_not_cost_a_rotten_block(void **state)
{
    struct trial trial = {.k = 3, .m = 2, .rows = 10, .block_size = 4096};

    (void)state;
    at_each_request((struct ambush){.trial = trial, .strike = hang_first_parity}, 1,
                    sync_an_edit_beside_rot);
}

static void hang_most_parity(struct bed *bed)
{
    for (unsigned r = 1; r < bed->spec.m; r++)
        bed_medium(bed, bed->spec.k + r)->hung = true;
}

static void sync_then_ask(struct bed *bed, void *arg)
{
    struct ambush *ambush = arg;
    struct trial *trial = &ambush->trial;

    trial_begin(bed, trial);
    trial_job(bed, JOB_SYNC);
    trial_edit(bed, trial, 0, 1);
    sync_into(bed, ambush);

    struct reply status = bed_status(bed);

    require(ambush->seen <= ambush->at || status.outcome != OUTCOME_OK,
            "hung members pass for healthy: %s", reply_text(status));
    json_decref(status.json);
    recover(bed, trial);
}

static void hang_if_read(void *arg, struct medium *medium, const struct request *request)
{
    (void)arg;
    if (medium && request->kind == REQUEST_READ)
        medium->hung = true;
}

/* The hung reads keep pages all over the metadata arena, so that no other label fits. */
static void hang_in_every_label_read(struct bed *bed, void *trial)
{
    trial_begin(bed, trial);
    trial_job(bed, JOB_SYNC);
    restart(bed);
    bed->disks->observe = hang_if_read;

    struct reply status = bed_status(bed);

    require(status.outcome == OUTCOME_FAILED, "hung members are not noticed: %s",
            reply_text(status));
    json_decref(status.json);
    bed->disks->observe = NULL;
    recover(bed, trial);
}

static void many_parity_members_may_hang_at_once(void **state)
{
    struct trial trial = {.k = 2, .m = MAX_PARITY, .rows = 4, .block_size = 4096};

    (void)state;
    at_each_request((struct ambush){.trial = trial, .strike = hang_most_parity}, 151,
                    sync_then_ask);
    bed_run(1, false, hang_in_every_label_read, &trial);
}

/* One bit slips past the samples. Then the device is caught, and the process is told to stop. */
static void stop_after_catching_a_device(struct bed *bed, void *wrong_on_disk)
{
    struct trial trial = {.k = 3, .m = 2, .rows = 120, .block_size = 4096};

    bed->with_device = true;
    trial_begin(bed, &trial);
    bed->device.fault = FAULT_ONE_BIT;
    bed->device.sound_works = 5;

    struct job *job = bed_start_job(bed, &(struct job_request){.kind = JOB_SYNC});

    while (bed->device.works < 12 && !bed->engines_dropped)
        sim_sleep(bed->sim, MILLISECOND / 10);

    bool slipped = !bed->engines_dropped;

    bed->device.fault = FAULT_WRONG;
    while (!bed->engines_dropped)
        sim_sleep(bed->sim, MILLISECOND / 10);
    bed_stop_array(bed);

    struct reply report = bed_finish_job(bed, job);

    *(unsigned *)wrong_on_disk += slipped && report.outcome != OUTCOME_OK;
    json_decref(report.json);
    restart(bed);
    trial_job(bed, JOB_SYNC);
    trial_check(bed, &trial);
    trial_end(bed, &trial);
}

static void the_rows_of_a_caught_device_are_redone_after_a_stop(void **state)
{
    unsigned wrong_on_disk = 0;

    (void)state;
    for (uint64_t seed = 1; seed <= 10; seed++)
        bed_run(seed, false, stop_after_catching_a_device, &wrong_on_disk);
    assert_true(wrong_on_disk >= 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_log_that_rots_after_a_cut_leaves_no_wrong_parity),
        cmocka_unit_test(a_cut_while_parity_grows_loses_nothing),
        cmocka_unit_test(a_cut_does_not_tear_both_copies_of_a_record),
        cmocka_unit_test(a_cut_in_a_first_sync_leaves_no_damage),
        cmocka_unit_test(a_cut_while_the_copies_move_loses_none),
        cmocka_unit_test(many_parity_members_may_hang_at_once),
        cmocka_unit_test(the_rows_of_a_caught_device_are_redone_after_a_stop),
        cmocka_unit_test(a_hung_parity_member_does_not_cost_a_rotten_block),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
