/* The OpenCL engine over a driver that goes wrong: this program stands in front of its calls. */
#include "tests/unit/computing.h"

#include "daemon/bench/kernel_rates.h"
#include "gpuraid.h"
#include "tests/unit/unified.h"

#include <errno.h>
#include <semaphore.h>
#include <unistd.h>

enum fault {
    NO_FAULT,
    NO_PLATFORM,
    BLOCKS,
    FAILS,
    RUNS_NOTHING,
    COMPILES_SLOWLY,
    COMPILES_NOTHING,
    MISCOMPILES,
    MULTIPLIES_NOTHING, /* in the general kernel */
};

static struct {
    _Atomic enum fault fault;
    sem_t unblock;
    _Atomic int64_t now; /* moves only when the driver blocks, so nothing else can time out */
    struct completion nudge;
    struct loop_host host;
    uint64_t seed;
    struct loop *loop;
    struct pool *pool;
    struct compute *compute;
    unsigned drops;
    uint64_t special_bytes;
    atomic_uint builds, special_launches;
} bed;

static void nothing(struct completion *completion)
{
    (void)completion;
}

static void block(void)
{
    bed.fault = NO_FAULT;
    bed.now += 3600 * SECOND;
    bed.nudge.run = nothing;
    loop_post(bed.loop, &bed.nudge);
    sem_wait(&bed.unblock);
}

cl_int clGetPlatformIDs(cl_uint num_entries, cl_platform_id *platforms, cl_uint *num_platforms)
{
    __typeof__(clGetPlatformIDs) *real = dlsym(RTLD_NEXT, __func__);

    return bed.fault == NO_PLATFORM ? CL_INVALID_VALUE
                                    : real(num_entries, platforms, num_platforms);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                     const size_t *lengths, cl_int *errcode_ret)
{
    __typeof__(clCreateProgramWithSource) *real = dlsym(RTLD_NEXT, __func__);

    bool slowly = bed.fault == COMPILES_SLOWLY;

    bed.builds++;
    if (slowly)
        sem_wait(&bed.unblock);
    if (bed.fault == COMPILES_NOTHING) {
        *errcode_ret = CL_OUT_OF_HOST_MEMORY;
        return NULL;
    }
    if (bed.fault == MISCOMPILES)
        strings[0] = "#define STEPS STORE(0) STORE(1)\n";
    return real(context, count, strings, lengths, errcode_ret);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel, cl_uint work_dim,
                              const size_t *global_work_offset, const size_t *global_work_size,
                              const size_t *local_work_size, cl_uint num_events_in_wait_list,
                              const cl_event *event_wait_list, cl_event *event)
{
    __typeof__(clEnqueueNDRangeKernel) *real = dlsym(RTLD_NEXT, __func__);

    /* No work here has one output or one row. */
    bed.special_launches += global_work_size[0] >= 256 && global_work_size[1] == 1;
    if (bed.fault == FAILS)
        return CL_OUT_OF_RESOURCES;
    if (bed.fault == RUNS_NOTHING ||
        (bed.fault == MULTIPLIES_NOTHING && global_work_size[0] == 256 && global_work_size[1] > 1))
        return clEnqueueMarkerWithWaitList(command_queue, num_events_in_wait_list, event_wait_list,
                                           event);
    if (bed.fault == BLOCKS)
        block();
    return real(command_queue, kernel, work_dim, global_work_offset, global_work_size,
                local_work_size, num_events_in_wait_list, event_wait_list, event);
}

static void count_drop(void *arg, const char *engine, const char *cause)
{
    (void)arg;
    assert_true(engine[0] && cause[0]);
    bed.drops++;
}

static bool begin(const char *engine, enum fault fault, struct error *error)
{
    struct compute_options options = test_options(engine, 8 * MIB);

    options.dropped = count_drop;
    options.special_bytes = bed.special_bytes;
    bed.drops = 0;
    bed.fault = fault;
    bed.compute = compute_open(bed.loop, bed.pool, &options, error);
    return bed.compute != NULL;
}

/* Works with the same sources and `kind` have the same matrix. */
static int batch_of(unsigned sources, uint64_t kind)
{
    struct work work = {
        .inputs = sources, .sources = sources, .outputs = 2, .rows = 2, .block_size = 8 * KIB};
    struct slot slot;

    assert_int_equal(slot_take(bed.compute, sources + 2, work.block_size, work.rows, &slot), 0);
    fill_work(&work, slot.memory, &bed.seed);
    fill_with_noise(work.matrix, sizeof work.matrix, kind);

    int result = compute_run(bed.compute, &slot, &work);

    if (result == 0)
        assert_work_is_right(&work);
    free(work.sums);
    slot_give(bed.compute, &slot);
    return result;
}

static int batch(void)
{
    return batch_of(3, 0);
}

static void end_on_the_cpu(void)
{
    assert_int_equal(bed.drops, 1);
    assert_int_equal(batch(), 0);
    assert_true(engine_stat(bed.compute, 0, "bytes") > 0);
    assert_true(compute_free(bed.compute));
}

static void go_wrong_later(enum fault fault, int result)
{
    struct error error;

    assert_true(begin(test_engine(), NO_FAULT, &error));
    assert_int_equal(batch(), 0);
    assert_int_equal(engine_stat(bed.compute, 0, "bytes"), 0);
    bed.fault = fault;
    assert_int_equal(batch(), result);
}

FIBER_TEST(an_error_drops_the_device)
{
    go_wrong_later(FAILS, 0);
    end_on_the_cpu();
}

FIBER_TEST(stale_results_drop_the_device)
{
    go_wrong_later(RUNS_NOTHING, 0);
    assert_int_equal(compute_caught(bed.compute), 1);
    end_on_the_cpu();
}

/* The second batch of a matrix of 3 sources earns it a kernel. */
static void begin_to_specialise(enum fault fault)
{
    struct error error;

    bed.special_bytes = 64 * KIB;
    claims_gpu = strcmp(test_engine(), "gpu") != 0; /* which would then choose every device */
    assert_true(begin(test_engine(), NO_FAULT, &error));
    claims_gpu = false;
    bed.special_bytes = 0;
    bed.builds = 0;
    bed.fault = fault;
    assert_int_equal(batch(), 0);
    assert_false(compute_is_compiling(bed.compute));
    assert_int_equal(batch(), 0);
}

static void await_compiler(void)
{
    while (compute_is_compiling(bed.compute))
        usleep(1000);
    bed.special_launches = 0;
}

static void end_on_the_device(void)
{
    assert_int_equal(bed.drops, 0);
    assert_int_equal(engine_stat(bed.compute, 0, "bytes"), 0);
    assert_true(compute_free(bed.compute));
}

FIBER_TEST(no_work_waits_for_the_compiler_and_its_kernel_is_kept)
{
    begin_to_specialise(COMPILES_SLOWLY);
    for (unsigned kind = 0; kind < 40; kind++)
        assert_int_equal(batch_of(3, kind % 2 ? kind : 0), 0);
    assert_true(compute_is_compiling(bed.compute));
    sem_post(&bed.unblock);
    await_compiler();
    for (unsigned kind = 100; kind < 200; kind++)
        assert_int_equal(batch_of(3, kind % 2 ? kind : 0), 0);
    assert_int_equal(bed.special_launches, 50);
    assert_int_equal(bed.builds, 1);
    end_on_the_device();
}

FIBER_TEST(special_kernels_of_each_word_size_are_right)
{
    begin_to_specialise(NO_FAULT);
    for (unsigned sources = 25; sources <= 50; sources += 25) {
        await_compiler();
        assert_int_equal(batch_of(sources, 0), 0);
        await_compiler();
        assert_int_equal(batch_of(sources, 0), 0);
        assert_int_equal(bed.special_launches, 1);
    }
    end_on_the_device();
}

FIBER_TEST(a_failed_build_leaves_the_general_kernel_and_is_not_repeated)
{
    begin_to_specialise(COMPILES_NOTHING);
    await_compiler();
    assert_int_equal(batch(), 0);
    await_compiler();
    assert_int_equal(bed.builds, 1);
    end_on_the_device();
}

FIBER_TEST(a_wrong_special_kernel_is_never_used_and_drops_the_device)
{
    begin_to_specialise(COMPILES_SLOWLY);
    while (!bed.builds)
        usleep(1000);
    bed.fault = MISCOMPILES;
    sem_post(&bed.unblock);
    await_compiler();
    assert_int_equal(batch(), 0);
    assert_int_equal(bed.special_launches, 0);
    assert_int_equal(compute_caught(bed.compute), 1);
    end_on_the_cpu();
}

FIBER_TEST(a_blocked_call_does_not_block_the_loop)
{
    go_wrong_later(BLOCKS, -EAGAIN);
    assert_int_equal(batch(), 0);
    sem_post(&bed.unblock);
    while (engine_stat(bed.compute, 1, "hung_batches"))
        loop_wait(bed.loop, NULL, bed.now);
    end_on_the_cpu();
}

FIBER_TEST(no_work_pays_for_an_allocation)
{
    struct error error;

    assert_true(begin(test_engine(), NO_FAULT, &error));
    allocations = 0;
    for (unsigned sources = 2; sources < 50; sources += 7)
        assert_int_equal(batch_of(sources, 0), 0);
    assert_int_equal(allocations, 0);
    end_on_the_device();
}

static void a_wrong_kernel_gets_no_rate(void **state)
{
    struct compute_options options = test_options(test_engine(), MIB);
    struct kernel_rates rates = {3, 2, MIB, .duration = MILLISECOND};
    struct device_list list;
    struct error error;
    unsigned i = 0;

    (void)state;
    bed.fault = MULTIPLIES_NOTHING;
    platform_list(&list);
    while (i + 1 < list.count && !platform_chosen(&options, &list.devices[i]))
        i++;
    assert_int_equal(kernel_rates_measure(&list.devices[i], &rates, &error), -1);
    assert_non_null(strstr(error.text, "outputs are wrong"));
}

static void go_wrong_at_open(enum fault fault)
{
    struct error error;

    if (strcmp(test_engine(), "gpu") == 0) {
        assert_false(begin("gpu", fault, &error));
        assert_int_equal(bed.drops, 1);
    } else {
        assert_true(begin(test_engine(), fault, &error));
        end_on_the_cpu();
    }
}

FIBER_TEST(the_known_answer_test_rejects_a_device)
{
    go_wrong_at_open(RUNS_NOTHING);
}

/* The thread stays blocked until the program ends, as it would in a real hang. */
FIBER_TEST(a_hang_at_open_does_not_block_the_loop)
{
    go_wrong_at_open(BLOCKS);
}

FIBER_TEST(with_no_platform_only_gpu_is_an_error)
{
    struct error error;

    assert_false(begin("gpu", NO_PLATFORM, &error));
    assert_non_null(strstr(error.text, "no OpenCL platform is installed"));
    assert_true(begin("opencl:0.0", NO_PLATFORM, &error));
    end_on_the_cpu();
}

static void the_codec_finishes_on_the_cpu(void **state)
{
    uint8_t *columns = reference_columns(1, 1, PAGE_BYTES), parity[PAGE_BYTES];
    struct gpuraid *codec;

    (void)state;
    for (enum fault fault = FAILS; fault <= RUNS_NOTHING; fault++) {
        bed.fault = fault;
        assert_int_equal(gpuraid_open(&codec, 1, 1, test_engine()), -EIO);
        bed.fault = NO_FAULT;
        assert_int_equal(gpuraid_open(&codec, 1, 1, test_engine()), 0);
        bed.fault = fault;
        memset(parity, 0, sizeof parity);
        assert_int_equal(
            gpuraid_encode(codec, (const void *[]){columns}, (void *[]){parity}, PAGE_BYTES), 0);
        assert_memory_equal(parity, columns + PAGE_BYTES, PAGE_BYTES);
        assert_string_equal(gpuraid_engine(codec), "cpu");
        assert_non_null(strstr(gpuraid_fault(codec), fault == FAILS ? "failed" : "miscalculated"));
        gpuraid_close(codec);
    }
    free(columns);
}

static int64_t host_now(struct loop_host *host)
{
    (void)host;
    return bed.now;
}

static uint64_t host_random(struct loop_host *host)
{
    (void)host;
    return next_random(&bed.seed);
}

static int set_up(void **state)
{
    bed.host = (struct loop_host){.now = host_now, .wall = host_now, .random = host_random};
    bed.loop = loop_new(&bed.host);
    bed.pool = pool_new(bed.loop);
    *state = bed.loop;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    pool_free(bed.pool);
    loop_free(bed.loop);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(an_error_drops_the_device),
        FIXTURE_TEST(stale_results_drop_the_device),
        FIXTURE_TEST(a_blocked_call_does_not_block_the_loop),
        FIXTURE_TEST(the_known_answer_test_rejects_a_device),
        FIXTURE_TEST(with_no_platform_only_gpu_is_an_error),
        cmocka_unit_test(the_codec_finishes_on_the_cpu),
        FIXTURE_TEST(no_work_waits_for_the_compiler_and_its_kernel_is_kept),
        FIXTURE_TEST(special_kernels_of_each_word_size_are_right),
        FIXTURE_TEST(a_failed_build_leaves_the_general_kernel_and_is_not_repeated),
        FIXTURE_TEST(a_wrong_special_kernel_is_never_used_and_drops_the_device),
        FIXTURE_TEST(no_work_pays_for_an_allocation),
        cmocka_unit_test(a_wrong_kernel_gets_no_rate),
    };
    const struct CMUnitTest sharing_memory[] = {
        FIXTURE_TEST(an_error_drops_the_device),
        FIXTURE_TEST(stale_results_drop_the_device),
        FIXTURE_TEST(a_blocked_call_does_not_block_the_loop),
        cmocka_unit_test(the_codec_finishes_on_the_cpu),
        FIXTURE_TEST(a_hang_at_open_does_not_block_the_loop),
    };

    sem_init(&bed.unblock, 0, 0);

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    claims_unified = true;
    return failed + cmocka_run_group_tests(sharing_memory, NULL, NULL);
}
