/* Whole jobs on one thread over simulated members, checked against a plain reference. */
#include "runtime/util.h"
#include "tests/rig/trial.h"
#include "tests/unit/computing.h"

static void sync_once(struct bed *bed, void *arg)
{
    struct trial *trial = arg;

    trial_begin(bed, trial);
    trial_job(bed, JOB_SYNC);
    trial_check(bed, trial);
    for (unsigned d = 0; d < trial->k; d++)
        require(bed_medium(bed, d)->changes == 1, "%s was written to", bed_name(bed, d));
    require(bed->cpu.works >= trial->rows / 8, "the sync took only %u batches", bed->cpu.works);
    trial_end(bed, trial);
}

static void a_sync_writes_the_reference_parity(void **state)
{
    struct trial trials[] = {
        {.k = 1, .m = 1, .rows = 1, .block_size = 4096},
        {.k = 3, .m = 1, .rows = 300, .block_size = 4096},
        {.k = 8, .m = 2, .rows = 19, .block_size = 65536},
        {.k = 2, .m = 3, .rows = 3, .block_size = 1048576},
        {.k = 128, .m = 16, .rows = 5, .block_size = 4096},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        bed_run(i, false, sync_once, &trials[i]);
}

static void lose_and_rebuild(struct bed *bed, const struct trial *trial, const bool *lost)
{
    for (unsigned c = 0; c < trial->k + trial->m; c++)
        if (lost[c])
            disks_bind(bed->disks, bed->spec.path[c], NULL);
    trial_job(bed, JOB_REBUILD);
    trial_check(bed, trial);
}

/* With no parity member left there is no array, and it is created anew from its data. */
static void try_pattern(struct bed *bed, const struct trial *trial, const bool *lost)
{
    if (memchr(lost + trial->k, false, trial->m)) {
        lose_and_rebuild(bed, trial, lost);
        return;
    }
    for (unsigned r = 0; r < trial->m; r++)
        disks_bind(bed->disks, bed->spec.path[trial->k + r], NULL);
    trial_job(bed, JOB_CREATE);
    trial_job(bed, JOB_SYNC);
    trial_check(bed, trial);
}

static void try_every_pattern(struct bed *bed, const struct trial *trial)
{
    for (unsigned set = 1; set < 1U << (trial->k + trial->m); set++) {
        bool lost[MAX_COLUMNS];

        for (unsigned c = 0; c < MAX_COLUMNS; c++)
            lost[c] = c < 32 && set >> c & 1;
        if ((unsigned)__builtin_popcount(set) <= trial->m)
            try_pattern(bed, trial, lost);
    }
}

/* Every other one loses all m. */
static void try_random_patterns(struct bed *bed, const struct trial *trial)
{
    for (unsigned i = 0; i < trial->patterns; i++) {
        bool lost[MAX_COLUMNS] = {0};

        for (uint64_t left = i % 2 ? 1 + sim_below(bed->sim, trial->m) : trial->m; left;) {
            uint64_t c = sim_below(bed->sim, trial->k + trial->m);

            left -= !lost[c];
            lost[c] = true;
        }
        try_pattern(bed, trial, lost);
    }
}

/* The CPU would silently stand in for a device that was dropped. */
static void check_device_did_the_work(const struct bed *bed, const struct trial *trial)
{
    json_t *engines = compute_stats(bed->env.compute), *engine;
    size_t i;

    require(json_array_size(engines) > 1, "no device was opened");
    json_array_foreach (engines, i, engine) {
        const char *name = json_string_value(json_object_get(engine, "name"));

        if (i == 0)
            continue;
        require(strcmp(json_string_value(json_object_get(engine, "state")), "ok") == 0 &&
                    json_integer_value(json_object_get(engine, "bytes")) > 0,
                "%s did not do the work", name);
        print_message("%u+%u rebuilt on %s\n", trial->k, trial->m, name);
    }
    json_decref(engines);
}

static void try_patterns(struct bed *bed, void *arg)
{
    struct trial *trial = arg;

    trial_begin(bed, trial);
    trial_job(bed, JOB_SYNC);
    if (trial->patterns)
        try_random_patterns(bed, trial);
    else
        try_every_pattern(bed, trial);
    trial_job(bed, JOB_SCRUB);
    if (trial->real)
        check_device_did_the_work(bed, trial);
    trial_end(bed, trial);
}

static void try_all_shapes(const struct compute_options *real)
{
    unsigned patterns = setting("GPURAID_TEST_PATTERNS", 6);
    struct trial trials[] = {
        {.k = 4, .m = 2, .rows = 11, .block_size = 16384, .real = real},
        {.k = 5, .m = 3, .rows = 11, .block_size = 4096, .real = real},
        {.k = 32, .m = 8, .rows = 9, .block_size = 4096, .real = real, .patterns = patterns},
        {.k = 64, .m = 16, .rows = 9, .block_size = 4096, .real = real, .patterns = patterns},
    };

    for (size_t i = 0; i < COUNT_OF(trials); i++)
        bed_run(setting("GPURAID_TEST_SEED", 1), real, try_patterns, &trials[i]);
}

static void lost_members_come_back_on_the_cpu(void **state)
{
    (void)state;
    try_all_shapes(NULL);
}

static void lost_members_come_back_on_opencl(void **state)
{
    struct compute_options options = test_options(test_engine(), 64 * MIB);

    (void)state;
    try_all_shapes(&options);
}

/* With so many columns, the records of a few hundred rows are all that is in memory at once. */
static void outgrow_the_records_in_memory(struct bed *bed, void *arg)
{
    struct trial *trial = arg;

    bed->slot_rows = 8;
    trial_begin(bed, trial);
    trial_job(bed, JOB_SYNC);
    for (unsigned row = 0; row < trial->rows; row += 3)
        trial_edit(bed, trial, 1, row);
    trial_job(bed, JOB_SYNC);
    lose_and_rebuild(bed, trial, (bool[MAX_COLUMNS]){[1] = true, [MAX_DATA] = true});
    trial_end(bed, trial);
}

static void a_long_array_is_synced_and_rebuilt_in_pieces(void **state)
{
    struct trial trial = {
        .k = MAX_DATA, .m = 2, .rows = 1100, .block_size = 4096, .most_empty = true};

    (void)state;
    bed_run(1, false, outgrow_the_records_in_memory, &trial);
}

static void run_with_fault(struct bed *bed, const struct trial *trial, enum job_kind kind)
{
    if (kind == trial->faulty_job) {
        bed->device.fault = trial->fault;
        bed->device.sound_works = sim_below(bed->sim, 5);
    }
    trial_job(bed, kind);
}

static void survive_faulty_device(struct bed *bed, void *arg)
{
    struct trial *trial = arg;

    bed->with_device = true;
    bed->options.verify_all = trial->fault == FAULT_ONE_BIT;
    trial_begin(bed, trial);
    run_with_fault(bed, trial, JOB_SYNC);
    trial_check(bed, trial);
    run_with_fault(bed, trial, JOB_SCRUB);
    disks_bind(bed->disks, bed->spec.path[0], NULL);
    disks_bind(bed->disks, bed->spec.path[trial->k], NULL);
    run_with_fault(bed, trial, JOB_REBUILD);
    sim_engine_wake(&bed->device);
    trial_job(bed, JOB_SCRUB);
    trial_check(bed, trial);
    require(bed->device.faulty_works && bed->engines_dropped == 1,
            "a device with the fault \"%s\" was not dropped", fault_name(trial->fault));
    trial_end(bed, trial);
}

static void a_faulty_device_is_dropped_and_harms_nothing(void **state)
{
    static const enum job_kind jobs[] = {JOB_SYNC, JOB_SCRUB, JOB_REBUILD};
    uint64_t seed = setting("GPURAID_TEST_SEED", 1);

    (void)state;
    for (size_t j = 0; j < 3 * COUNT_OF(jobs); j++) {
        for (enum engine_fault fault = FAULT_ERROR; fault < FAULT_COUNT; fault++) {
            struct trial trial = {.k = 4,
                                  .m = 2,
                                  .rows = 60,
                                  .block_size = 4096,
                                  .faulty_job = jobs[j % COUNT_OF(jobs)],
                                  .fault = fault};

            bed_run(seed++, false, survive_faulty_device, &trial);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sync_writes_the_reference_parity),
        cmocka_unit_test(lost_members_come_back_on_the_cpu),
        cmocka_unit_test(a_long_array_is_synced_and_rebuilt_in_pieces),
        cmocka_unit_test(a_faulty_device_is_dropped_and_harms_nothing),
        cmocka_unit_test(lost_members_come_back_on_opencl),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
