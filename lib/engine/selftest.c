#include "engine/selftest.h"

#include "base/util.h"
#include "engine/check.h"
#include "engine/lane.h"

#define SOURCES 5
#define INPUTS 6
#define OUTPUTS 3
#define COLUMN_BYTES (64 * KIB)
#define TEST_BYTES ((INPUTS + OUTPUTS) * COLUMN_BYTES)

/* SplitMix64. */
void fill_with_noise(uint8_t *memory, size_t bytes, uint64_t seed)
{
    for (size_t at = 0; at < bytes; at += sizeof seed) {
        uint64_t word = seed += 0x9e3779b97f4a7c15;

        word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
        word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
        word ^= word >> 31;
        memcpy(memory + at, &word, sizeof word);
    }
}

static int try_block_size(struct device *device, struct lane *lane, uint8_t *memory,
                          size_t block_size, struct error *error)
{
    uint64_t sums[TEST_BYTES / PAGE_BYTES] = {0};
    struct work work = {
        .inputs = INPUTS,
        .sources = SOURCES,
        .outputs = OUTPUTS,
        .rows = COLUMN_BYTES / block_size,
        .block_size = block_size,
        .sums = sums,
    };

    fill_with_noise(memory, TEST_BYTES, block_size);
    fill_with_noise(work.matrix, sizeof work.matrix, ~block_size);
    work_lay_out(&work, memory);

    cl_int status = lane_run(lane, device, &work);

    if (status)
        return device_fail(error, "run the known-answer test", status);
    if (!check_here(&work, true, 0))
        return error_fail(error, "it miscalculated in the known-answer test");
    return 0;
}

static int test(struct device *device, struct error *error)
{
    struct lane lane = {0};
    struct pinned pinned;
    cl_int status = device_pin(device, &pinned, TEST_BYTES);

    if (status)
        return device_fail(error, "pin memory", status);

    int result = try_block_size(device, &lane, pinned.memory, PAGE_BYTES, error);

    if (result == 0)
        result = try_block_size(device, &lane, pinned.memory, COLUMN_BYTES, error);
    lane_free(&lane, device);
    device_unpin(device, &pinned);
    return result;
}

struct device *device_open_tested(const struct device_info *info, bool timed, struct error *error)
{
    struct device *device = device_open(info, timed, error);

    if (device && test(device, error) < 0) {
        device_close(device);
        return NULL;
    }
    return device;
}
