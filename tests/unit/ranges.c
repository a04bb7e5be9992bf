/* Lost ranges are exact up to their limit, and past it they still cover all that was added. */
#include "runtime/ranges.h"
#include "runtime/util.h"
#include "tests/rig/unit.h"

#define SPAN 20000

/* Adds seeded ranges, and returns how many bytes the set holds that were never added. */
static uint64_t surplus_after(unsigned additions, struct ranges *ranges)
{
    static bool added[SPAN + 4];
    unsigned short seed[3] = {1, 2, 3};
    uint64_t covered = 0, total = 0;

    memset(added, 0, sizeof added);
    for (unsigned i = 0; i < additions; i++) {
        uint64_t start = nrand48(seed) % SPAN, length = nrand48(seed) % 4;

        ranges_add(ranges, start, start + length);
        memset(added + start, true, length);
    }
    for (unsigned i = 0; i < ranges->count; i++) {
        assert_true(i == 0 || ranges->items[i - 1].end < ranges->items[i].start);
        for (uint64_t at = ranges->items[i].start; at < ranges->items[i].end; at++)
            covered += added[at];
    }
    for (size_t at = 0; at < COUNT_OF(added); at++)
        total += added[at];
    assert_int_equal(covered, total);
    return ranges_bytes(ranges) - total;
}

static void exact_within_the_limit(void **state)
{
    struct ranges ranges = {0};

    (void)state;
    assert_int_equal(surplus_after(MAX_RANGES, &ranges), 0);
    assert_false(ranges.widened);
    ranges_clear(&ranges);
}

static void wider_past_the_limit(void **state)
{
    struct ranges ranges = {0};

    (void)state;
    assert_true(surplus_after(4 * MAX_RANGES, &ranges) > 0);
    assert_true(ranges.widened && ranges.count <= MAX_RANGES);
    ranges_clear(&ranges);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exact_within_the_limit),
        cmocka_unit_test(wider_past_the_limit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
