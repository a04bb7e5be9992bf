#include "engine/selftest.h"

#include "engine/check.h"
#include "engine/lane.h"
#include "runtime/util.h"

#include <errno.h>
#include <xxhash.h>

#define SOURCES 5
#define OUTPUTS 3
#define COLUMN_BYTES (64 * KIB)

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

/* With one input more than it has sources. Its shape, but for its matrix, is filled in here. */
static int try_work(struct device *device, const struct multiplier *multiplier, struct work *work,
                    size_t column_bytes, struct error *error)
{
    struct lane lane = {0};
    struct pinned pinned;

    work->inputs = work->sources + 1;
    work->rows = column_bytes / work->block_size;

    cl_int status = device_pin(device, &pinned, work_columns(work) * column_bytes);

    if (status) {
        device_fail(error, "pin memory", status);
        return -EIO;
    }
    fill_with_noise(pinned.memory, pinned.bytes, work->block_size);
    work_lay_out(work, pinned.memory);
    work->sums = NEW(uint64_t, work_columns(work) * work->rows);

    uint64_t inputs = XXH3_64bits(pinned.memory, work_input_bytes(work));

    status = lane_run(&lane, device, multiplier, work);

    bool right = !status && inputs == XXH3_64bits(pinned.memory, work_input_bytes(work)) &&
                 check_here(work, true, 0);
    int result = status ? -EIO : right ? 0 : -EILSEQ;

    if (status)
        device_fail(error, "run the known-answer test", status);
    else if (result)
        error_fail(error, "it miscalculated in the known-answer test");
    free(work->sums);
    lane_free(&lane, device);
    device_unpin(device, &pinned);
    return result;
}

int selftest_multiplier(struct device *device, const struct multiplier *multiplier,
                        const struct work *model, struct error *error)
{
    struct work work = {
        .sources = model->sources, .outputs = model->outputs, .block_size = PAGE_BYTES};

    memcpy(work.matrix, model->matrix, (size_t)model->sources * model->outputs);
    return try_work(device, multiplier, &work, 2 * PAGE_BYTES, error);
}

struct device *device_open_tested(const struct device_info *info, struct error *error)
{
    struct device *device = device_open(info, error);

    for (int large = 0; device && large < 2; large++) {
        struct work work = {.sources = SOURCES,
                            .outputs = OUTPUTS,
                            .block_size = large ? COLUMN_BYTES : PAGE_BYTES,
                            .audit = !large};

        fill_with_noise(work.matrix, sizeof work.matrix, ~work.block_size);
        if (try_work(device, &device->general, &work, COLUMN_BYTES, error)) {
            device_close(device);
            return NULL;
        }
    }
    return device;
}
