/* The public codec, on the CPU and on a device. */
#include "tests/unit/computing.h"

#include "codec/account.h"
#include "gpuraid.h"
#include "tests/unit/unified.h"

#include <errno.h>

static const char *engine;
static bool in_library_buffers;

/* The Makefile has the linker send the product's calls of these functions here. */
static _Thread_local unsigned heap_calls, tables_made;

#define COUNTED(counter, type, name, parameters, arguments)                                        \
    type real_##name parameters __asm__("__real_" #name);                                          \
    type counted_##name parameters __asm__("__wrap_" #name);                                       \
    type counted_##name parameters                                                                 \
    {                                                                                              \
        (counter)++;                                                                               \
        return real_##name arguments;                                                              \
    }

COUNTED(heap_calls, void *, malloc, (size_t bytes), (bytes))
COUNTED(heap_calls, void *, calloc, (size_t count, size_t bytes), (count, bytes))
COUNTED(heap_calls, void *, aligned_alloc, (size_t unit, size_t bytes), (unit, bytes))
COUNTED(tables_made, void, ec_init_tables, (int k, int m, uint8_t *matrix, uint8_t *tables),
        (k, m, matrix, tables))

struct stripe {
    struct gpuraid *codec;
    unsigned k, m;
    size_t bytes;
    uint8_t *expected;
    void *columns[MAX_COLUMNS]; /* each on its own, so that a sanitizer sees an overrun */
};

/* One of the library's is at an odd address, and ends where its buffer does. */
static void *new_column(const struct stripe *stripe)
{
    void *buffer;

    if (!in_library_buffers)
        return NEW(uint8_t, stripe->bytes);
    assert_int_equal(gpuraid_alloc(stripe->codec, &buffer, stripe->bytes + 1), 0);
    assert_int_equal((uintptr_t)buffer % PAGE_BYTES, 0);
    return (uint8_t *)buffer + 1;
}

static void open_stripe(struct stripe *stripe, unsigned k, unsigned m, size_t bytes)
{
    *stripe = (struct stripe){.k = k, .m = m, .bytes = bytes};
    assert_int_equal(gpuraid_open(&stripe->codec, k, m, engine), 0);
    stripe->expected = reference_columns(k, m, bytes);
    for (size_t c = 0; c < k + m; c++)
        stripe->columns[c] = memcpy(new_column(stripe), stripe->expected + c * bytes, bytes);
}

static void assert_whole(const struct stripe *stripe)
{
    for (size_t c = 0; c < stripe->k + stripe->m; c++)
        assert_true(
            memcmp(stripe->columns[c], stripe->expected + c * stripe->bytes, stripe->bytes) == 0);
}

/* The CPU would cover for a wrong device, so the device must still be there. */
static void close_stripe(struct stripe *stripe)
{
    assert_int_equal(strcmp(gpuraid_engine(stripe->codec), "cpu") == 0, strcmp(engine, "cpu") == 0);
    gpuraid_close(stripe->codec);
    for (size_t c = 0; c < stripe->k + stripe->m && !in_library_buffers; c++)
        free(stripe->columns[c]);
    free(stripe->expected);
}

static int encode(struct stripe *stripe)
{
    return gpuraid_encode(stripe->codec, (const void *const *)stripe->columns,
                          stripe->columns + stripe->k, stripe->bytes);
}

static void try_decode(struct stripe *stripe, unsigned count, uint64_t *seed)
{
    uint8_t order[MAX_COLUMNS] = {0};
    unsigned lost[MAX_PARITY];

    shuffle(order, stripe->k + stripe->m, seed);
    for (unsigned i = 0; i < count; i++) {
        lost[i] = order[i];
        memset(stripe->columns[lost[i]], 0xee, stripe->bytes);
    }
    assert_int_equal(gpuraid_decode(stripe->codec, stripe->columns, lost, count, stripe->bytes), 0);
    assert_whole(stripe);
}

/* Encodes with one column overwritten, and then puts that column back. */
static void try_update(struct stripe *stripe, unsigned column)
{
    void *before = stripe->columns[column];
    const uint8_t *after = stripe->expected + column * stripe->bytes;

    memset(before, 0x5a, stripe->bytes);
    assert_int_equal(encode(stripe), 0);
    assert_int_equal(gpuraid_update(stripe->codec, column, before, after,
                                    stripe->columns + stripe->k, stripe->bytes),
                     0);
    memcpy(before, after, stripe->bytes);
    assert_whole(stripe);
}

static void any_geometry_and_length(void **state)
{
    static const unsigned cases[][3] = {
        {1, 1, 1}, {1, 16, 63},     {128, 1, 4097},  {128, 16, 5000},
        {4, 2, 0}, {32, 8, 215041}, {2, 1, 3000001},
    };
    uint64_t seed = 3;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct stripe stripe;

        open_stripe(&stripe, cases[i][0], cases[i][1], cases[i][2]);
        for (unsigned r = 0; r < stripe.m; r++)
            memset(stripe.columns[stripe.k + r], 0xee, stripe.bytes);
        assert_int_equal(encode(&stripe), 0);
        assert_whole(&stripe);
        for (unsigned count = 0; count <= stripe.m; count++)
            try_decode(&stripe, count, &seed);
        try_update(&stripe, stripe.k - 1);
        close_stripe(&stripe);
    }
}

static void an_unwanted_column_may_be_null(void **state)
{
    struct stripe stripe;

    (void)state;
    open_stripe(&stripe, 2, 2, 100);

    void *columns[] = {NULL, memset(stripe.columns[1], 0, 100), stripe.columns[2],
                       stripe.columns[3]};

    assert_int_equal(gpuraid_decode(stripe.codec, columns, (unsigned[]){1, 0}, 2, 100), 0);
    assert_whole(&stripe);
    close_stripe(&stripe);
}

static void checksums_are_xxh3(void **state)
{
    static uint64_t sums[9 * MIB / PAGE_BYTES];
    struct stripe stripe;

    (void)state;
    open_stripe(&stripe, 1, 1, 9 * MIB + 1);
    for (size_t block_size = 4 * KIB; block_size <= MIB; block_size *= 16) {
        const uint8_t *odd = (uint8_t *)stripe.columns[0] + 1;
        size_t count = 9 * MIB / block_size;

        assert_int_equal(gpuraid_checksum(stripe.codec, odd, block_size, count, sums), 0);
        assert_sums(sums, odd, block_size, count);
    }
    close_stripe(&stripe);
}

/* Each call has a range of the columns to itself, and there are more than may be pending. */
static void submitted_calls_are_done_once_waited_for(void **state)
{
    enum {
        CALLS = 3 * GPURAID_MAX_PENDING,
        RANGE = 90 * KIB + 7,
        BLOCKS = RANGE / PAGE_BYTES
    };
    uint64_t tickets[CALLS], sums[CALLS][BLOCKS];
    struct stripe stripe;

    (void)state;
    open_stripe(&stripe, 3, 2, (size_t)CALLS * RANGE);
    for (size_t i = 0; i < CALLS; i++) {
        void *range[5];
        unsigned lost[] = {i % 3 ? 0 : 3, 4};
        int result;

        for (size_t c = 0; c < 5; c++)
            range[c] = (uint8_t *)stripe.columns[c] + i * RANGE;
        for (size_t l = 0; l < 2 && i % 3 < 2; l++)
            memset(range[lost[l]], 0xee, RANGE);
        if (i % 3 == 0)
            result = gpuraid_submit_encode(stripe.codec, (const void *const *)range, range + 3,
                                           RANGE, &tickets[i]);
        else if (i % 3 == 1)
            result = gpuraid_submit_decode(stripe.codec, range, lost, 2, RANGE, &tickets[i]);
        else
            result = gpuraid_submit_checksum(stripe.codec, range[0], PAGE_BYTES, BLOCKS, sums[i],
                                             &tickets[i]);
        assert_int_equal(result, 0);
        assert_int_equal(tickets[i], i + 1);
    }
    assert_int_equal(gpuraid_wait(stripe.codec, tickets[CALLS - 3]), 0);
    assert_true(!memcmp(stripe.columns[4], stripe.expected + 4 * stripe.bytes,
                        (size_t)(CALLS - 2) * RANGE));
    assert_int_equal(gpuraid_wait(stripe.codec, tickets[CALLS - 1]), 0);
    assert_int_equal(gpuraid_wait(stripe.codec, tickets[0]), 0);
    assert_whole(&stripe);
    for (size_t i = 2; i < CALLS; i += 3)
        assert_sums(sums[i], stripe.expected + i * RANGE, PAGE_BYTES, BLOCKS);
    close_stripe(&stripe);
}

/* The input is more than a device takes at once. */
static void free_and_close_finish_what_was_submitted(void **state)
{
    enum {
        BLOCKS = 33
    };
    uint8_t *noise = reference_columns(1, 0, BLOCKS * MIB);
    struct gpuraid *codec;

    (void)state;
    assert_int_equal(gpuraid_open(&codec, 1, 1, engine), 0);
    for (int closing = 0; closing < 2; closing++) {
        uint64_t sums[BLOCKS] = {0}, ticket;
        void *buffer;

        assert_int_equal(gpuraid_alloc(codec, &buffer, BLOCKS * MIB), 0);
        memcpy(buffer, noise, BLOCKS * MIB);
        assert_int_equal(gpuraid_submit_checksum(codec, buffer, MIB, BLOCKS, sums, &ticket), 0);
        if (closing)
            gpuraid_close(codec);
        else
            assert_int_equal(gpuraid_free(codec, buffer), 0);
        assert_sums(sums, noise, MIB, BLOCKS);
    }
    free(noise);
}

static void only_its_own_buffers_are_freed(void **state)
{
    struct gpuraid *codec, *other;
    void *buffer = NULL;

    (void)state;
    assert_int_equal(gpuraid_open(&codec, 1, 1, engine), 0);
    assert_int_equal(gpuraid_open(&other, 1, 1, "cpu"), 0);
    assert_int_equal(gpuraid_alloc(NULL, &buffer, 1), -EINVAL);
    assert_int_equal(gpuraid_alloc(codec, NULL, 1), -EINVAL);
    assert_int_equal(gpuraid_alloc(codec, &buffer, 0), -EINVAL);
    assert_int_equal(gpuraid_alloc(codec, &buffer, SIZE_MAX), -ENOMEM);
    assert_null(buffer);
    assert_int_equal(gpuraid_alloc(codec, &buffer, 2), 0);
    assert_int_equal(gpuraid_free(NULL, buffer), -EINVAL);
    assert_int_equal(gpuraid_free(other, buffer), -EINVAL);
    assert_int_equal(gpuraid_free(codec, (uint8_t *)buffer + 1), -EINVAL);
    assert_int_equal(gpuraid_free(codec, NULL), 0);
    assert_int_equal(gpuraid_free(codec, buffer), 0);
    assert_int_equal(gpuraid_free(codec, buffer), -EINVAL);
    gpuraid_close(other);
    gpuraid_close(codec);
}

static void bad_arguments_change_nothing(void **state)
{
    struct stripe stripe;
    uint64_t sum = 0, ticket = 0;

    (void)state;
    open_stripe(&stripe, 2, 2, PAGE_BYTES);

    struct gpuraid *codec = stripe.codec;
    void **columns = stripe.columns, *holed[] = {columns[0], columns[1], columns[2], NULL};
    const void *data[] = {columns[1], columns[0]};

    assert_int_equal(gpuraid_encode(NULL, data, columns + 2, 9), -EINVAL);
    assert_int_equal(gpuraid_encode(codec, NULL, columns + 2, 9), -EINVAL);
    assert_int_equal(gpuraid_encode(codec, data, holed + 2, 9), -EINVAL);
    assert_int_equal(gpuraid_decode(codec, columns, (unsigned[]){0, 1, 2}, 3, 9), -ERANGE);
    assert_int_equal(gpuraid_decode(codec, columns, (unsigned[]){1, 1}, 2, 9), -EINVAL);
    assert_int_equal(gpuraid_decode(codec, columns, (unsigned[]){4}, 1, 9), -EINVAL);
    assert_int_equal(gpuraid_decode(codec, columns, NULL, 1, 9), -EINVAL);
    assert_int_equal(gpuraid_decode(codec, holed, (unsigned[]){0}, 1, 9), -EINVAL);
    assert_int_equal(gpuraid_update(codec, 2, data[0], data[1], columns + 2, 9), -EINVAL);
    assert_int_equal(gpuraid_update(codec, 0, NULL, data[1], columns + 2, 9), -EINVAL);
    assert_int_equal(gpuraid_update(codec, 0, data[0], data[1], holed + 2, 9), -EINVAL);
    assert_int_equal(gpuraid_checksum(codec, data[0], 2 * KIB, 1, &sum), -EINVAL);
    assert_int_equal(gpuraid_checksum(codec, data[0], 12 * KIB, 1, &sum), -EINVAL);
    assert_int_equal(gpuraid_checksum(codec, data[0], 2 * MIB, 1, &sum), -EINVAL);
    assert_int_equal(gpuraid_checksum(codec, data[0], 4 * KIB, SIZE_MAX, &sum), -EINVAL);
    assert_int_equal(gpuraid_submit_encode(codec, data, columns + 2, 9, NULL), -EINVAL);
    assert_int_equal(gpuraid_submit_encode(codec, data, holed + 2, 9, &ticket), -EINVAL);
    assert_int_equal(gpuraid_submit_decode(codec, columns, NULL, 0, 9, NULL), -EINVAL);
    assert_int_equal(gpuraid_submit_decode(codec, columns, (unsigned[]){0, 1, 2}, 3, 9, &ticket),
                     -ERANGE);
    assert_int_equal(gpuraid_submit_checksum(codec, data[0], 4 * KIB, 1, &sum, NULL), -EINVAL);
    assert_int_equal(gpuraid_submit_checksum(NULL, data[0], 4 * KIB, 1, &sum, &ticket), -EINVAL);
    assert_int_equal(gpuraid_wait(NULL, 0), -EINVAL);
    assert_int_equal(gpuraid_wait(codec, 1), -EINVAL);
    assert_int_equal(gpuraid_wait(codec, 0), 0);
    assert_int_equal(gpuraid_set_timeout(NULL, 1), -EINVAL);
    assert_int_equal(gpuraid_set_timeout(codec, 0), -EINVAL);
    assert_int_equal(ticket, 0);
    assert_int_equal(sum, 0);
    assert_whole(&stripe);
    close_stripe(&stripe);
}

static void open_refuses_what_it_cannot_do(void **state)
{
    static const char *const misspelt[] = {"",          "cuda",        "opencl:",    "opencl:0",
                                           "opencl:0.", "opencl:-1.0", "opencl:0.0x"};
    struct gpuraid *codec = NULL;

    (void)state;
    assert_int_equal(gpuraid_open(&codec, 0, 1, engine), -EINVAL);
    assert_int_equal(gpuraid_open(&codec, 129, 1, engine), -EINVAL);
    assert_int_equal(gpuraid_open(&codec, 1, 0, engine), -EINVAL);
    assert_int_equal(gpuraid_open(&codec, 1, 17, engine), -EINVAL);
    assert_int_equal(gpuraid_open(&codec, 1, 1, NULL), -EINVAL);
    for (size_t i = 0; i < COUNT_OF(misspelt); i++)
        assert_int_equal(gpuraid_open(&codec, 1, 1, misspelt[i]), -EINVAL);
    assert_int_equal(gpuraid_open(&codec, 1, 1, "opencl:99.0"), -ENODEV);
    assert_null(codec);
    gpuraid_close(codec);
    assert_int_equal(gpuraid_open(&codec, 1, 1, "auto"), 0);
    gpuraid_close(codec);
}

static void small_calls_allocate_nothing_and_keep_their_tables(void **state)
{
    struct stripe stripe;
    uint64_t sum;

    (void)state;
    open_stripe(&stripe, 8, 2, 16 * KIB);
    heap_calls = tables_made = 0;
    for (unsigned round = 0; round < 500; round++) {
        assert_int_equal(encode(&stripe), 0);
        assert_int_equal(gpuraid_checksum(stripe.codec, stripe.columns[0], 4 * KIB, 1, &sum), 0);
    }
    assert_int_equal(heap_calls, 0);
    assert_int_equal(tables_made, 1);
    close_stripe(&stripe);
}

/* Far more matrices than a thread keeps, with the same bytes in two shapes. */
static void small_works_allocate_nothing_and_keep_their_tables(void **state)
{
    static uint8_t memory[7 * PAGE_BYTES];
    uint64_t seed = 1;

    (void)state;
    for (unsigned round = 0; round < 400; round++) {
        struct work work = {.inputs = 4,
                            .sources = 2 + round % 2,
                            .outputs = 3 - round % 2,
                            .rows = 1,
                            .block_size = PAGE_BYTES};

        fill_work(&work, memory, &seed);
        fill_with_noise(work.matrix, sizeof work.matrix, round / 2);
        heap_calls = tables_made = 0;
        cpu_work(&work);
        cpu_work(&work);
        assert_true(heap_calls == 0 || round == 0);
        assert_int_equal(tables_made, 1);
        assert_work_is_right(&work);
        free(work.sums);
    }
}

/* The time of `calls` under "auto" over the CPU's, if a device takes `slowness` times as long. */
static double auto_over_cpu(struct account *account, bool direct, double slowness, unsigned calls)
{
    const struct call call = {.work.block_size = PAGE_BYTES, .bytes = MIB, .direct = direct};
    double total = 0;

    for (unsigned i = 0; i < calls; i++) {
        struct call part = call;

        part.bytes = account_share(account, &call);

        double share = (double)part.bytes / MIB;

        if (part.bytes)
            account_note_device(account, &part, (int64_t)(share * slowness * MILLISECOND));
        else
            account_note_cpu(account, &call, MILLISECOND);
        total += share * slowness + 1 - share;
    }
    return total / calls;
}

static void auto_follows_the_faster_engine(void **state)
{
    static const double slownesses[] = {1.1, 0.4, 2, 0.9, 50, 0.1, 10};

    (void)state;
    for (int direct = 0; direct < 2; direct++) {
        struct account account = {0};

        /* A first call that meets page faults makes the CPU seem slow. */
        account_note_cpu(&account, &(struct call){.bytes = MIB}, 200 * MILLISECOND);
        for (size_t i = 0; i < COUNT_OF(slownesses); i++) {
            double slowness = slownesses[i];

            assert_true(auto_over_cpu(&account, direct, slowness, 20000) <
                        (slowness > 1 ? 1.02 : slowness + 0.3));
        }
    }
}

static void a_slow_device_costs_auto_little_however_short_the_run(void **state)
{
    (void)state;
    for (unsigned slowness = 2; slowness <= 64; slowness *= 2)
        for (unsigned calls = 1; calls < 5000; calls += 1 + calls / 8)
            assert_true(auto_over_cpu(&(struct account){0}, false, slowness, calls) < 1 / 0.95);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_geometry_and_length),
        cmocka_unit_test(an_unwanted_column_may_be_null),
        cmocka_unit_test(checksums_are_xxh3),
        cmocka_unit_test(submitted_calls_are_done_once_waited_for),
    };
    const struct CMUnitTest for_each_engine[] = {
        cmocka_unit_test(free_and_close_finish_what_was_submitted),
        cmocka_unit_test(only_its_own_buffers_are_freed),
        cmocka_unit_test(bad_arguments_change_nothing),
        cmocka_unit_test(open_refuses_what_it_cannot_do),
    };
    const struct CMUnitTest for_auto[] = {
        cmocka_unit_test(submitted_calls_are_done_once_waited_for),
        cmocka_unit_test(small_calls_allocate_nothing_and_keep_their_tables),
        cmocka_unit_test(small_works_allocate_nothing_and_keep_their_tables),
        cmocka_unit_test(auto_follows_the_faster_engine),
        cmocka_unit_test(a_slow_device_costs_auto_little_however_short_the_run),
    };
    int failed = 0;

    for (int on_device = 0; on_device < 2; on_device++) {
        engine = on_device ? test_engine() : "cpu";
        in_library_buffers = false;
        failed += cmocka_run_group_tests_name(engine, for_each_engine, NULL, NULL);
        failed += cmocka_run_group_tests_name("in the caller's memory", tests, NULL, NULL);
        in_library_buffers = true;
        failed += cmocka_run_group_tests_name("in the library's buffers", tests, NULL, NULL);
    }
    engine = "auto";
    claims_gpu = strcmp(test_engine(), "gpu") != 0;
    return failed + cmocka_run_group_tests_name(engine, for_auto, NULL, NULL);
}
