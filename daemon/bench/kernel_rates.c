#include "daemon/bench/kernel_rates.h"

#include "engine/check.h"
#include "engine/kernels.h"
#include "engine/lane.h"
#include "engine/selftest.h"
#include "engine/special.h"

#define MOST_BYTES GIB
#define MOST_COLUMN_BYTES (128 * MIB) /* a range may have only so many pages */

struct bed {
    struct device *device;
    struct lane lane;
    struct work work;
    int64_t duration;
    struct error *error;
};

/* A multiplier's kernel still has the arguments that lane_start() gave it. With no multiplier,
 * copies one half of the columns over the other. */
static cl_int enqueue(struct bed *bed, const struct multiplier *multiplier, size_t bytes)
{
    cl_command_queue queue = bed->lane.queues[STAGE_KERNEL];
    cl_mem buffer = bed->lane.columns.buffer;

    if (multiplier)
        return clEnqueueNDRangeKernel(queue, multiplier->kernel, 3, NULL,
                                      multiplier_range(multiplier, &bed->work).items,
                                      (size_t[]){GROUP_ITEMS, 1, 1}, 0, NULL, NULL);
    return clEnqueueCopyBuffer(queue, buffer, buffer, 0, bytes / 2, bytes / 2, 0, NULL, NULL);
}

/* Each round is twice as long as the last, so that the waits between them cost nothing. */
static cl_int repeat(struct bed *bed, const struct multiplier *multiplier, double *rate)
{
    size_t bytes = work_columns(&bed->work) * work_column_bytes(&bed->work);
    cl_int status = CL_SUCCESS;

    for (int64_t count = 1, elapsed = 0; !status && elapsed <= bed->duration / 2; count *= 2) {
        int64_t start = monotonic_now();

        for (int64_t i = 0; i < count && !status; i++)
            status = enqueue(bed, multiplier, bytes);
        status = device_drain(bed->device) ?: status;
        elapsed = monotonic_now() - start;
        *rate = (double)count * (double)bytes * SECOND / (double)elapsed;
    }
    return status;
}

static int measure(struct bed *bed, const struct multiplier *multiplier, double *rate)
{
    struct work *work = &bed->work;
    cl_int status = CL_SUCCESS;

    /* Another kernel's outputs must not pass for this one's. */
    if (multiplier) {
        fill_with_noise((uint8_t *)work->input[0], work_column_bytes(work), monotonic_now());
        status = lane_start(&bed->lane, bed->device, multiplier, work);
        device_drain(bed->device);
    }
    if (!status)
        status = repeat(bed, multiplier, rate);
    if (multiplier)
        lane_end(&bed->lane, bed->device, status);
    if (status)
        return device_fail(bed->error, "measure the kernels", status);
    if (multiplier && !check_here(work, true, 0))
        return error_fail(bed->error, "bench: a kernel's outputs are wrong");
    return 0;
}

static int measure_all(struct bed *bed, struct kernel_rates *rates)
{
    struct multiplier special;
    int64_t start = monotonic_now();

    if (special_build(bed->device, &bed->work, &special, bed->error))
        return -1;
    rates->build_seconds = (double)(monotonic_now() - start) / SECOND;

    bool failed = measure(bed, &bed->device->general, &rates->general) ||
                  measure(bed, &special, &rates->special) || measure(bed, NULL, &rates->copy);

    clReleaseKernel(special.kernel);
    return failed ? -1 : 0;
}

int kernel_rates_measure(const struct device_info *info, struct kernel_rates *rates,
                         struct error *error)
{
    struct device *device = device_open(info, error);

    if (!device)
        return -1;

    struct bed bed = {
        .device = device,
        .work = {.inputs = rates->k, .sources = rates->k, .outputs = rates->m},
        .duration = rates->duration / 3,
        .error = error,
    };
    struct work *work = &bed.work;
    struct pinned host;
    size_t bytes = MIN(MIN(rates->bytes, MOST_BYTES), info->largest_buffer / 2);

    work->block_size = PAGE_BYTES;
    work->rows = MAX(MIN(bytes / work_columns(work), MOST_COLUMN_BYTES) / PAGE_BYTES, 1);

    cl_int status = device_pin(bed.device, &host, work_columns(work) * work_column_bytes(work));
    int result = status ? device_fail(error, "pin memory", status) : 0;

    if (!result) {
        matrix_encode(rates->k, rates->m, work->matrix);
        work_lay_out(work, host.memory);
        fill_with_noise(host.memory, host.bytes, 1);
        work->sums = NEW(uint64_t, work_columns(work) * work->rows);
        result = measure_all(&bed, rates);
        free(work->sums);
    }
    lane_free(&bed.lane, bed.device);
    device_unpin(bed.device, &host);
    device_close(bed.device);
    return result;
}
