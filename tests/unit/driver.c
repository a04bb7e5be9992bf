/* The OpenCL engine over a driver that goes wrong: this program stands in front of its calls. */
#include "tests/unit/computing.h"

#include "daemon/bench/kernel_rates.h"
#include "gpuraid.h"
#include "tests/unit/unified.h"

#include <errno.h>
#include <semaphore.h>
#include <unistd.h>

#define WATCHED_BYTES (4 * MIB)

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
    DOWNLOAD_HANGS,     /* and once it is unblocked, writes rubbish */
    UPLOAD_HANGS,
    PINNING_HANGS,
    FINISHES_NOTHING, /* though every call returns */
};

static struct {
    _Atomic enum fault fault;
    sem_t unblock;
    _Atomic int64_t now; /* moves only while the driver blocks, so nothing else can time out */
    atomic_bool blocks;
    struct completion nudge;
    struct loop_host host;
    uint64_t seed;
    struct loop *loop;
    struct pool *pool;
    struct compute *compute;
    unsigned drops;
    uint64_t special_bytes;
    atomic_uint builds, special_launches;

    /* For the codec. */
    sem_t wake;
    atomic_uint launches, failing_launch, contexts_released;
    _Atomic uintptr_t watched; /* the start of WATCHED_BYTES of host memory */
    atomic_size_t watched_up, watched_down;
} bed;

static void nothing(struct completion *completion)
{
    (void)completion;
}

static void block(void)
{
    bed.fault = NO_FAULT;
    bed.now += 3600 * SECOND;
    bed.blocks = true;
    bed.nudge.run = nothing;
    loop_post(bed.loop, &bed.nudge);
    sem_wait(&bed.unblock);
    bed.blocks = false;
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
    if (++bed.launches == bed.failing_launch || bed.fault == FAILS)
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

static bool hangs(enum fault fault)
{
    if (bed.fault != fault)
        return false;
    sem_wait(&bed.wake);
    return true;
}

cl_int clEnqueueWriteBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_write,
                            size_t offset, size_t size, const void *ptr,
                            cl_uint num_events_in_wait_list, const cl_event *event_wait_list,
                            cl_event *event)
{
    __typeof__(clEnqueueWriteBuffer) *real = dlsym(RTLD_NEXT, __func__);

    hangs(UPLOAD_HANGS);
    if ((uintptr_t)ptr - bed.watched < WATCHED_BYTES)
        bed.watched_up += size;
    return real(command_queue, buffer, blocking_write, offset, size, ptr, num_events_in_wait_list,
                event_wait_list, event);
}

cl_int clEnqueueReadBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_read,
                           size_t offset, size_t size, void *ptr, cl_uint num_events_in_wait_list,
                           const cl_event *event_wait_list, cl_event *event)
{
    __typeof__(clEnqueueReadBuffer) *real = dlsym(RTLD_NEXT, __func__);

    if (hangs(DOWNLOAD_HANGS))
        memset(ptr, 0xbd, size);
    if ((uintptr_t)ptr - bed.watched < WATCHED_BYTES)
        bed.watched_down += size;
    return real(command_queue, buffer, blocking_read, offset, size, ptr, num_events_in_wait_list,
                event_wait_list, event);
}

void *clEnqueueMapBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_map,
                         cl_map_flags map_flags, size_t offset, size_t size,
                         cl_uint num_events_in_wait_list, const cl_event *event_wait_list,
                         cl_event *event, cl_int *errcode_ret)
{
    __typeof__(clEnqueueMapBuffer) *real = dlsym(RTLD_NEXT, __func__);

    hangs(PINNING_HANGS);
    return real(command_queue, buffer, blocking_map, map_flags, offset, size,
                num_events_in_wait_list, event_wait_list, event, errcode_ret);
}

cl_int clGetEventInfo(cl_event event, cl_event_info param_name, size_t param_value_size,
                      void *param_value, size_t *param_value_size_ret)
{
    __typeof__(clGetEventInfo) *real = dlsym(RTLD_NEXT, __func__);
    cl_int status = real(event, param_name, param_value_size, param_value, param_value_size_ret);

    if (bed.fault == FINISHES_NOTHING && param_name == CL_EVENT_COMMAND_EXECUTION_STATUS)
        *(cl_int *)param_value = CL_RUNNING;
    return status;
}

cl_int clReleaseContext(cl_context context)
{
    __typeof__(clReleaseContext) *real = dlsym(RTLD_NEXT, __func__);
    cl_int status = real(context);

    bed.contexts_released++;
    return status;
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

static struct gpuraid *open_codec(unsigned k, unsigned m, const char *engine)
{
    struct gpuraid *codec;

    bed.fault = NO_FAULT;
    assert_int_equal(gpuraid_open(&codec, k, m, engine), 0);
    bed.launches = 0;
    return codec;
}

/* Where this is inlined, GCC 12 mistakes the buffer for a local variable. */
__attribute__((noinline)) static uint8_t *library_copy(struct gpuraid *codec, const uint8_t *bytes,
                                                       size_t length)
{
    void *buffer = NULL;

    assert_int_equal(gpuraid_alloc(codec, &buffer, length), 0);
    memcpy(buffer, bytes, length);
    return buffer;
}

static int encode_2_and_1(struct gpuraid *codec, const uint8_t *data, uint8_t *parity, size_t bytes)
{
    return gpuraid_encode(codec, (const void *[]){data, data + bytes}, (void *[]){parity}, bytes);
}

static void the_device_reads_the_librarys_buffers_and_never_writes_them(void **state)
{
    const size_t bytes = MIB + 100;
    uint8_t *columns = reference_columns(2, 2, bytes);
    struct gpuraid *codec = open_codec(2, 1, test_engine());
    uint8_t *buffer = library_copy(codec, columns, WATCHED_BYTES), *parity = buffer + 2 * bytes;

    (void)state;
    bed.watched = (uintptr_t)buffer;
    bed.watched_up = bed.watched_down = 0;
    assert_int_equal(encode_2_and_1(codec, buffer, memset(parity, 0, bytes), bytes), 0);
    bed.watched = 0;
    assert_true(memcmp(buffer, columns, 3 * bytes) == 0);
    assert_null(gpuraid_fault(codec));
    assert_int_equal(bed.watched_up, MIB * 2 * 2); /* the whole pages, and again for the audit */
    assert_int_equal(bed.watched_down, 0);
    gpuraid_close(codec);
    free(columns);
}

/* The driver wakes only after the caller has freed its inputs and put its outputs to another use.
 */
static void hang_under_the_codec(enum fault fault)
{
    enum {
        CALLS = 6,
        BYTES = 64 * KIB
    };
    static uint8_t parity[CALLS][BYTES];
    uint8_t *columns = reference_columns(2, 1, BYTES);
    struct gpuraid *codec = open_codec(2, 1, test_engine());
    unsigned released = bed.contexts_released;
    uint64_t ticket;

    assert_int_equal(gpuraid_set_timeout(codec, 200), 0);
    bed.fault = fault;

    uint8_t *data = library_copy(codec, columns, (size_t)2 * BYTES);

    for (size_t i = 0; i < CALLS; i++)
        assert_int_equal(gpuraid_submit_encode(codec, (const void *[]){data, data + BYTES},
                                               (void *[]){parity[i]}, BYTES, &ticket),
                         0);
    assert_int_equal(gpuraid_wait(codec, ticket), 0);
    for (size_t i = 0; i < CALLS; i++)
        assert_memory_equal(parity[i], columns + (size_t)2 * BYTES, BYTES);
    assert_string_equal(gpuraid_engine(codec), "cpu");
    assert_non_null(strstr(gpuraid_fault(codec), "hung"));
    assert_int_equal(gpuraid_free(codec, data), 0);
    data = library_copy(codec, columns, (size_t)2 * BYTES);
    assert_int_equal(encode_2_and_1(codec, data, memset(parity[0], 0, BYTES), BYTES), 0);
    assert_memory_equal(parity[0], columns + (size_t)2 * BYTES, BYTES);
    gpuraid_close(codec);

    memset(parity, 0, sizeof parity);
    bed.fault = NO_FAULT;
    sem_post(&bed.wake);
    for (unsigned naps = 0; bed.contexts_released == released; naps++) {
        assert_true(naps < 60000);
        usleep(1000);
    }
    sem_trywait(&bed.wake);
    assert_true(is_all_zeros((uint8_t *)parity, sizeof parity));
    free(columns);
}

static void the_codec_outlives_a_hang(void **state)
{
    (void)state;
    for (enum fault fault = DOWNLOAD_HANGS; fault <= FINISHES_NOTHING; fault++)
        if (fault != PINNING_HANGS || !claims_unified)
            hang_under_the_codec(fault);
}

/* An update adds to its outputs, so it would show if the CPU did again what the device had done. It
 * takes six pieces, of five launches each, and the fifth starts only once the first is delivered.
 */
static void the_cpu_takes_over_an_update_where_the_device_stopped(void **state)
{
    const size_t bytes = 12 * MIB;
    uint8_t *columns = reference_columns(1, 1, bytes), *zeros = NEW(uint8_t, bytes);

    (void)state;
    for (unsigned launch = 2; launch <= 30; launch += 14) {
        struct gpuraid *codec = open_codec(1, 1, test_engine());
        void *parity = NEW(uint8_t, bytes);

        bed.failing_launch = launch;
        assert_int_equal(gpuraid_update(codec, 0, zeros, columns, &parity, bytes), 0);
        assert_non_null(strstr(gpuraid_fault(codec), "failed"));
        gpuraid_close(codec);
        bed.failing_launch = 0;
        assert_true(memcmp(parity, columns + bytes, bytes) == 0);
        free(parity);
    }
    free(zeros);
    free(columns);
}

static void auto_tries_the_device_but_not_on_small_calls(void **state)
{
    uint8_t *columns = reference_columns(2, 1, MIB);

    (void)state;
    claims_gpu = strcmp(test_engine(), "gpu") != 0;

    struct gpuraid *codec = open_codec(2, 1, "auto");
    uint8_t *buffer = library_copy(codec, columns, 3 * MIB), *parity = buffer + 2 * MIB;

    claims_gpu = false;
    for (unsigned call = 0; call < 2000; call++)
        assert_int_equal(encode_2_and_1(codec, buffer, parity, 124 * KIB), 0);
    assert_int_equal(bed.launches, 0);
    for (unsigned call = 0; !bed.launches; call++) {
        assert_true(call < 2000);
        assert_int_equal(encode_2_and_1(codec, buffer, memset(parity, 0, MIB), MIB), 0);
        assert_true(call > 0 || !bed.launches);
    }
    assert_true(memcmp(buffer, columns, 3 * MIB) == 0);
    assert_null(gpuraid_fault(codec));
    gpuraid_close(codec);
    free(columns);
}

static int64_t host_now(struct loop_host *host)
{
    (void)host;
    if (bed.blocks)
        bed.now += SECOND;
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
        cmocka_unit_test(the_device_reads_the_librarys_buffers_and_never_writes_them),
        cmocka_unit_test(the_codec_outlives_a_hang),
        cmocka_unit_test(the_cpu_takes_over_an_update_where_the_device_stopped),
        cmocka_unit_test(auto_tries_the_device_but_not_on_small_calls),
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
        cmocka_unit_test(the_codec_outlives_a_hang),
        FIXTURE_TEST(a_hang_at_open_does_not_block_the_loop),
    };

    sem_init(&bed.unblock, 0, 0);
    sem_init(&bed.wake, 0, 0);

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    claims_unified = true;
    return failed + cmocka_run_group_tests(sharing_memory, NULL, NULL);
}
