/* Meetings of events whose windows are too narrow for the model of volumes to hit often. */
#include "ends/partitions.h"
#include "layout/geometry.h"
#include "runtime/loop.h"
#include "runtime/util.h"
#include "supervisor/supervisor.h"
#include "tests/rig/live_steps.h"
#include "tests/rig/unit.h"

#define MEMBER_BYTES (8 * BLOCK)

static void cut_at_flush(void *arg, struct medium *medium, const struct request *request)
{
    (void)medium;
    if (request->kind == REQUEST_FLUSH)
        disks_cut_power(arg);
}

static void cut_at_write_in_place(void *arg, struct medium *medium, const struct request *request)
{
    (void)medium;
    if (request->kind == REQUEST_WRITE &&
        request->offset == LOG_OFFSET + geometry_log_bytes(0, BLOCK))
        disks_cut_power(arg);
}

/* The first cut leaves the entry on some metadata devices. The second comes as the replay writes in
 * place. */
static void cut_twice_and_lose_a_member(struct bed *bed, void *arg)
{
    (void)arg;
    step_create_striped(bed, MEMBER_BYTES);
    require(!step_fill(bed, 0, 2, 1), "a write fails");
    live_shut_down(bed);
    step_start(bed);
    bed->disks->arg = bed->disks;
    bed->disks->observe = cut_at_flush;
    require(step_fill(bed, 0, 2, 7), "a write outlives the power");
    live_shut_down(bed);
    bed->disks->observe = cut_at_write_in_place;
    step_start(bed);
    live_shut_down(bed);
    bed->disks->observe = NULL;
    disks_unplug(bed->disks, bed->spec.path[sim_below(bed->sim, 3)]);
    step_start(bed);
    for (unsigned block = 0; block < 2; block++) {
        uint8_t byte = step_first_byte(bed, 0, block);

        require(byte == 1 || byte == 7, "block %u is neither old nor new", block);
    }
    live_shut_down(bed);
}

static void a_row_that_rolls_forward_survives_a_second_cut(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 300; seed++)
        live_run(seed, cut_twice_and_lose_a_member, NULL);
}

#define LARGE_BYTES (HEAD_BYTES + 2 * TAIL_BYTES)
#define MIDDLE_ROW (HEAD_BYTES / BLOCK + 16)

/* Between their ends, data members are not flushed after each transaction, so the cut can undo the
 * first write in place and keep the next two. The first transaction's row can then be restored only
 * together with theirs. */
static void change_a_row_thrice(struct bed *bed, void *arg)
{
    struct medium *old = disks_add(bed->disks, NULL, true, 0);
    uint64_t log_end = LOG_OFFSET + geometry_log_bytes(LARGE_BYTES, BLOCK);

    (void)arg;
    bed_shape(bed, 4, 3, BLOCK);
    bed->spec.export = true;
    for (unsigned c = 0; c < 4; c++) {
        uint8_t bytes[MEMBER_BYTES];
        struct medium *medium = disks_add(bed->disks, bed->spec.path[c], true, LARGE_BYTES);

        memset(bytes, (int)(10 + c), sizeof bytes);
        medium_edit(medium, bytes, MIDDLE_ROW * BLOCK, sizeof bytes);
    }
    step_start(bed);
    step_job(bed, JOB_CREATE);
    medium_copy(old, bed_medium(bed, 4));
    for (unsigned c = 0; c < 3; c++)
        require(!step_fill_from(bed, c, MIDDLE_ROW, 1, (uint8_t)(20 + c)), "a write fails");
    disks_cut_power(bed->disks);
    live_shut_down(bed);
    medium_copy(bed_medium(bed, 4), old);
    for (uint64_t at = LOG_OFFSET; at < log_end; at += BLOCK)
        if (medium_written(bed_medium(bed, 5), at))
            medium_rot(bed_medium(bed, 5), at + 40);
    medium_rot(bed_medium(bed, 5), log_end + MIDDLE_ROW * BLOCK);
    disks_unplug(bed->disks, bed->spec.path[3]);
    step_start(bed);
    for (unsigned c = 0; c < 4; c++)
        require(step_first_byte(bed, c, MIDDLE_ROW) == (c < 3 ? 20 : 10) + c, "data%u is wrong",
                c + 1);
    live_shut_down(bed);
}

static void a_row_in_several_txns_survives_m_wrong_members(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 40; seed++)
        live_run(seed, change_a_row_thrice, NULL);
}

#define LONG_ROWS 100 /* so that the records take two pages */

static void write_both_pages(struct bed *bed, uint8_t byte)
{
    struct export *export = export_open(supervisor_volume(bed->array), 0);

    require(!step_fill(bed, 0, 1, byte) &&
                !live_write(export, 2 * (LONG_ROWS - 1) * BLOCK, 1, &byte),
            "a write fails");
    export_close(export);
}

/* With a cache of one page, the second write has the first one's page stored at once. */
static void write_beside_a_rebuild(struct bed *bed, void *arg)
{
    (void)arg;
    step_create_striped(bed, LONG_ROWS * BLOCK);
    write_both_pages(bed, 1);
    live_shut_down(bed);
    disks_add(bed->disks, bed->spec.path[0], false, live_member_bytes(LONG_ROWS * BLOCK));
    bed->tuning.min_cache_pages = 1;
    bed->slot_rows = 2 * LONG_ROWS;
    live_boot(bed, 0);
    json_decref(bed_status(bed).json);

    struct job *job = live_start_job(bed, &(struct job_request){.kind = JOB_REBUILD});
    uint8_t byte = 1;

    for (unsigned left = 1 + sim_below(bed->sim, 12); left && live_job_running(bed); left--) {
        write_both_pages(bed, ++byte);
        sim_sleep(bed->sim, (int64_t)sim_below(bed->sim, 20 * MILLISECOND));
    }
    json_decref(bed_finish_job(bed, job).json);
    live_shut_down(bed);
    disks_unplug(bed->disks, bed->spec.path[1]);
    step_start(bed);
    require(step_first_byte(bed, 0, 0) == byte, "the rebuilt member has an old record");
    live_shut_down(bed);
}

static void a_rebuild_that_ends_while_a_page_is_stored_gets_that_page(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 100; seed++)
        live_run(seed, write_beside_a_rebuild, NULL);
}

#define GRANULES 8
#define GRANULE_ROWS 156 /* two pages, so that one of them is written empty */

static void write_to_granule(void *arg, unsigned index)
{
    struct bed *bed = arg;
    struct export *export = export_open(supervisor_volume(bed->array), 0);

    sim_sleep(bed->sim, (int64_t)sim_below(bed->sim, 60 * MILLISECOND));
    require(!live_write(export, (uint64_t)index * 2 * GRANULE_ROWS * BLOCK, 1, &(uint8_t){1}),
            "a write fails");
    export_close(export);
}

/* The first write starts a checkpoint, and the others come while that writes its granule. */
static void write_to_several_granules(struct bed *bed, void *arg)
{
    (void)arg;
    bed->tuning = (struct tuning){.min_granule_pages = 2, .most_owed_granules = GRANULES - 1};
    step_create_striped(bed, (uint64_t)GRANULES * GRANULE_ROWS * BLOCK);
    parallel(bed->sim->loop, GRANULES, write_to_granule, bed);
    live_shut_down(bed);
    step_start(bed);
    for (unsigned i = 0; i < GRANULES; i++)
        require(step_first_byte(bed, 0, i * 2 * GRANULE_ROWS) == 1, "first write %u is gone", i);
    live_shut_down(bed);
}

static void empty_records_never_overwrite_a_first_write(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 30; seed++)
        live_run(seed, write_to_several_granules, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_that_rolls_forward_survives_a_second_cut),
        cmocka_unit_test(a_row_in_several_txns_survives_m_wrong_members),
        cmocka_unit_test(a_rebuild_that_ends_while_a_page_is_stored_gets_that_page),
        cmocka_unit_test(empty_records_never_overwrite_a_first_write),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
