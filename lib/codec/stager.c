#include "codec/stager.h"

#include "engine/check.h"
#include "engine/lane.h"
#include "engine/selftest.h"
#include "runtime/util.h"

#include <errno.h>
#include <stdio.h>
#include <sys/random.h>

#define STAGE_BYTES (8 * MIB)

struct stager {
    struct device *device;
    struct pinned pinned;
    struct lane lane;
    bool proven;
    const char *dropped; /* why, or NULL */
    uint64_t sums[STAGE_BYTES / PAGE_BYTES];
};

static struct stager *stager_new(const struct device_info *info)
{
    struct error error;
    struct device *device = device_open_tested(info, &error);

    if (!device)
        return NULL;

    struct stager *stager = NEW(struct stager, 1);

    stager->device = device;
    if (device_pin(device, &stager->pinned, STAGE_BYTES) != CL_SUCCESS) {
        stager_close(stager);
        return NULL;
    }
    return stager;
}

static bool parse_engine(const char *engine, struct compute_options *options)
{
    char platform[5], device[5];
    int end = 0;

    *options = (struct compute_options){.choice = CHOOSE_GPU};
    if (strcmp(engine, "gpu") == 0)
        return true;
    if (sscanf(engine, "opencl:%4[0-9].%4[0-9]%n", platform, device, &end) != 2 || engine[end])
        return false;
    options->choice = CHOOSE_LISTED;
    options->device_count = 1;
    options->devices[0].platform = strtoul(platform, NULL, 10);
    options->devices[0].device = strtoul(device, NULL, 10);
    return true;
}

int stager_open(struct stager **opened, const char *engine)
{
    struct compute_options options;
    struct device_list list;
    int result = -ENODEV;

    if (!parse_engine(engine, &options))
        return -EINVAL;
    platform_list(&list);
    for (unsigned i = 0; i < list.count && result < 0; i++) {
        if (platform_chosen(&options, &list.devices[i])) {
            *opened = stager_new(&list.devices[i]);
            result = *opened ? 0 : -EIO;
        }
    }
    return result;
}

void stager_close(struct stager *stager)
{
    lane_free(&stager->lane, stager->device);
    device_unpin(stager->device, &stager->pinned);
    device_close(stager->device);
    free(stager);
}

const char *stager_name(const struct stager *stager)
{
    return stager->dropped ? NULL : stager->device->info.name;
}

const char *stager_why_dropped(const struct stager *stager)
{
    return stager->dropped;
}

static void run(struct stager *stager, struct work *work)
{
    if (!stager->dropped && lane_run(&stager->lane, stager->device, &stager->device->general, work))
        stager->dropped = "it failed: its driver gave an error";
}

static void audit(struct stager *stager, const struct work *done)
{
    struct check check;

    check_plan(&check, done, CHECK_AUDIT, 0);
    for (unsigned p = 0; p < check.count; p++)
        run(stager, &check.parts[p].work);
    if (!check_finish(&check) && !stager->dropped)
        stager->dropped = MISCALCULATED_IN_AUDIT;
}

static bool run_checked(struct stager *stager, struct work *work)
{
    uint64_t random;

    if (getrandom(&random, sizeof random, 0) != sizeof random)
        abort();
    work->sums = stager->sums;
    run(stager, work);
    audit(stager, work);
    if (!stager->dropped && !check_here(work, !stager->proven, random))
        stager->dropped = MISCALCULATED_FOR_CPU;
    stager->proven = true;
    return !stager->dropped;
}

size_t stager_multiply(struct stager *stager, const struct work *work, size_t bytes)
{
    size_t most = round_down(STAGE_BYTES / work_columns(work), PAGE_BYTES), done = 0;
    struct work staged = *work;

    staged.block_size = PAGE_BYTES;
    while (done < bytes && !stager->dropped) {
        size_t piece = MIN(bytes - done, most);

        /* Whatever fills out the last page affects only bytes that are not copied back. */
        staged.rows = divide_up(piece, PAGE_BYTES);
        work_lay_out(&staged, stager->pinned.memory);
        for (unsigned i = 0; i < work->inputs; i++)
            memcpy((uint8_t *)staged.input[i], work->input[i] + done, piece);
        if (!run_checked(stager, &staged))
            break;
        for (unsigned o = 0; o < work->outputs; o++)
            memcpy(work->output[o] + done, staged.output[o], piece);
        done += piece;
    }
    return done;
}

size_t stager_checksum(struct stager *stager, const uint8_t *blocks, size_t block_size,
                       size_t count, uint64_t *sums)
{
    struct work staged = {.inputs = 1, .block_size = block_size, .input = {stager->pinned.memory}};
    size_t done = 0;

    while (done < count && !stager->dropped) {
        staged.rows = MIN(count - done, STAGE_BYTES / block_size);
        memcpy(stager->pinned.memory, blocks + done * block_size, work_input_bytes(&staged));
        if (!run_checked(stager, &staged))
            break;
        memcpy(sums + done, stager->sums, staged.rows * sizeof *sums);
        done += staged.rows;
    }
    return done;
}
