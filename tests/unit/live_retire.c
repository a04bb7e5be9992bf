/* Faults in the first moments of a retire, which are too short for the model to hit. */
#include "ends/partitions.h"
#include "layout/geometry.h"
#include "supervisor/supervisor.h"
#include "tests/rig/live_steps.h"
#include "tests/rig/unit.h"

/* Between its ends, a data member is not flushed after each transaction. */
#define LARGE_BYTES (HEAD_BYTES + 2 * TAIL_BYTES)
#define MIDDLE_ROW (HEAD_BYTES / BLOCK + 16)
#define LEAVING 1
#define PARITY 2

/* And writes one block, which is then unflushed. */
static void create_exported(struct bed *bed)
{
    bed_shape(bed, 2, 1, BLOCK);
    bed->spec.export = bed->spec.no_copies = true;
    bed->slot_rows = 256;
    for (unsigned c = 0; c < 2; c++)
        disks_add(bed->disks, bed->spec.path[c], false, LARGE_BYTES);
    step_start(bed);
    step_job(bed, JOB_CREATE);
    step_job(bed, JOB_SYNC);
    require(!step_fill_from(bed, LEAVING, MIDDLE_ROW, 1, 7), "a write fails");
}

static bool retires(struct bed *bed)
{
    struct job *job =
        live_start_job(bed, &(struct job_request){.kind = JOB_RETIRE, .named[LEAVING] = true});
    struct reply report = bed_finish_job(bed, job);
    bool done = !json_object_get(report.json, "error");

    json_decref(report.json);
    return done;
}

static void cut_as_the_row_leaves(void *arg, struct medium *medium, const struct request *request)
{
    struct bed *bed = arg;

    if (medium == bed_medium(bed, PARITY) && request->kind == REQUEST_WRITE &&
        request->offset == LOG_OFFSET + geometry_log_bytes(LARGE_BYTES, BLOCK) + MIDDLE_ROW * BLOCK)
        disks_cut_power(bed->disks);
}

/* The member misses the replay, and cannot catch up on a block that parity has forgotten. */
static void cut_after_the_last_write(struct bed *bed, void *arg)
{
    uint8_t byte;

    (void)arg;
    create_exported(bed);
    bed->disks->arg = bed;
    bed->disks->observe = cut_as_the_row_leaves;
    require(!retires(bed), "a job outlives the power");
    live_shut_down(bed);
    bed->disks->observe = NULL;

    struct medium *leaving = disks_unplug(bed->disks, bed->spec.path[LEAVING]);

    step_start(bed);
    disks_bind(bed->disks, bed->spec.path[LEAVING], leaving);
    step_job(bed, JOB_REBUILD);
    require(retires(bed), "the retire does not end");
    medium_read(leaving, &byte, MIDDLE_ROW * BLOCK, 1);
    require(byte == 7, "the member has retired without its last write");
    live_shut_down(bed);
}

static void a_member_has_its_last_write_before_parity_forgets_it(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 3; seed++)
        live_run(seed, cut_after_the_last_write, NULL);
}

static void unplug_at_flush(void *arg, struct medium *medium, const struct request *request)
{
    struct bed *bed = arg;

    if (request->kind == REQUEST_FLUSH && medium && medium == bed_medium(bed, LEAVING))
        disks_unplug(bed->disks, bed->spec.path[LEAVING]);
}

static void lose_it_after_the_checks(struct bed *bed, void *arg)
{
    uint8_t byte;

    (void)arg;
    create_exported(bed);
    bed->disks->arg = bed;
    bed->disks->observe = unplug_at_flush;
    require(!retires(bed), "a member that has died was given up unasked");
    bed->disks->observe = NULL;

    struct medium *blank = disks_add(bed->disks, bed->spec.path[LEAVING], false, LARGE_BYTES);

    step_job(bed, JOB_REBUILD);
    medium_read(blank, &byte, MIDDLE_ROW * BLOCK, 1);
    require(byte == 7, "the member is not restored");
    live_shut_down(bed);
}

static void a_member_that_dies_as_it_begins_to_leave_is_not_given_up(void **state)
{
    (void)state;
    live_run(setting("GPURAID_TEST_SEED", 1), lose_it_after_the_checks, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_member_has_its_last_write_before_parity_forgets_it),
        cmocka_unit_test(a_member_that_dies_as_it_begins_to_leave_is_not_given_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
