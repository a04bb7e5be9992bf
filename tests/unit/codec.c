/* The public codec, on the CPU and on a device. */
#include "tests/unit/computing.h"

#include "gpuraid.h"

#include <errno.h>

static const char *engine;

struct stripe {
    struct gpuraid *codec;
    unsigned k, m;
    size_t bytes;
    uint8_t *expected;
    void *columns[MAX_COLUMNS]; /* each on its own, so that a sanitizer sees an overrun */
};

static void open_stripe(struct stripe *stripe, unsigned k, unsigned m, size_t bytes)
{
    *stripe = (struct stripe){.k = k, .m = m, .bytes = bytes};
    assert_int_equal(gpuraid_open(&stripe->codec, k, m, engine), 0);
    stripe->expected = reference_columns(k, m, bytes);
    for (size_t c = 0; c < k + m; c++)
        stripe->columns[c] = memcpy(NEW(uint8_t, bytes), stripe->expected + c * bytes, bytes);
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
    for (size_t c = 0; c < stripe->k + stripe->m; c++)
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
        const uint8_t *odd = stripe.expected + 1;
        size_t count = 9 * MIB / block_size;

        assert_int_equal(gpuraid_checksum(stripe.codec, odd, block_size, count, sums), 0);
        assert_sums(sums, odd, block_size, count);
    }
    close_stripe(&stripe);
}

static void bad_arguments_change_nothing(void **state)
{
    struct stripe stripe;
    uint64_t sum = 0;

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_geometry_and_length),
        cmocka_unit_test(an_unwanted_column_may_be_null),
        cmocka_unit_test(checksums_are_xxh3),
        cmocka_unit_test(bad_arguments_change_nothing),
        cmocka_unit_test(open_refuses_what_it_cannot_do),
    };
    int failed;

    engine = "cpu";
    failed = cmocka_run_group_tests_name(engine, tests, NULL, NULL);
    engine = test_engine();
    return failed + cmocka_run_group_tests_name(engine, tests, NULL, NULL);
}
