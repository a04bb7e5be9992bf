#include "engine/lane.h"

#include "base/util.h"

#include <errno.h>

#define MATRIX_BYTES ((size_t)MAX_PARITY * MAX_DATA)
#define GROUP_ITEMS 64               /* as the kernels require */
#define PAGE_ITEMS (PAGE_BYTES / 16) /* a work-item multiplies 16 bytes */

/* Allocation stalls a device, so sizes are rounded up, and similar works share one. */
#define COLUMNS_STEP (4 * MIB)
#define SUMS_STEP (64 * KIB)

static size_t sums_bytes(const struct work *work)
{
    return work_columns(work) * work->rows * sizeof *work->sums;
}

static void release(struct device_buffer *buffer)
{
    if (buffer->buffer)
        clReleaseMemObject(buffer->buffer);
    *buffer = (struct device_buffer){0};
}

static cl_int grow(struct device *device, struct device_buffer *buffer, size_t bytes)
{
    cl_int status = CL_SUCCESS;

    if (buffer->bytes < bytes) {
        release(buffer);
        buffer->buffer = clCreateBuffer(device->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
        buffer->bytes = status ? 0 : bytes;
    }
    return status;
}

static cl_int make_room(struct lane *lane, struct device *device)
{
    const struct work *work = lane->work;
    size_t columns = round_up(work_columns(work) * work_column_bytes(work), COLUMNS_STEP);
    size_t sums = round_up(sums_bytes(work), SUMS_STEP);
    cl_int status = grow(device, &lane->columns, columns);

    if (!status)
        status = grow(device, &lane->sums, sums);
    if (!status)
        status = grow(device, &lane->matrix, MATRIX_BYTES);
    if (!status && lane->host.bytes < MATRIX_BYTES + sums) {
        device_unpin(device, &lane->host);
        lane->matrix_bytes = 0;
        status = device_pin(device, &lane->host, MATRIX_BYTES + sums);
    }
    return status;
}

/* Queues run in order, so only a stage's first command waits for the stage before, and only its
 * last is waited for. */
struct order {
    cl_uint count;
    const cl_event *after;
    cl_event *event;
};

static struct order place(struct lane *lane, enum stage stage, bool last)
{
    struct order order = {0};
    bool first = !lane->begun[stage];

    lane->begun[stage] = true;
    if (first && stage != STAGE_UPLOAD)
        order = (struct order){.count = 1, .after = &lane->last[stage - 1]};
    if (last || (first && lane->timed))
        order.event = last ? &lane->last[stage] : &lane->first[stage];
    return order;
}

/* How many of `count` columns lie end to end in host memory, and so can travel together. */
static unsigned adjacent(const uint8_t *const *columns, unsigned count, size_t bytes)
{
    unsigned run = 1;

    while (run < count && columns[run] == columns[run - 1] + bytes)
        run++;
    return run;
}

static cl_int upload_matrix(struct lane *lane, cl_command_queue queue)
{
    const struct work *work = lane->work;
    size_t bytes = (size_t)work->outputs * work->sources;

    if (bytes <= lane->matrix_bytes && memcmp(lane->host.memory, work->matrix, bytes) == 0)
        return CL_SUCCESS;
    memcpy(lane->host.memory, work->matrix, bytes);
    lane->matrix_bytes = bytes;
    return clEnqueueWriteBuffer(queue, lane->matrix.buffer, CL_FALSE, 0, bytes, lane->host.memory,
                                0, NULL, NULL);
}

static cl_int upload(struct lane *lane, cl_command_queue queue)
{
    const struct work *work = lane->work;
    size_t bytes = work_column_bytes(work);
    cl_int status = upload_matrix(lane, queue);

    for (unsigned i = 0, run; i < work->inputs && !status; i += run) {
        run = adjacent(work->input + i, work->inputs - i, bytes);

        struct order order = place(lane, STAGE_UPLOAD, i + run == work->inputs);

        status = clEnqueueWriteBuffer(queue, lane->columns.buffer, CL_FALSE, i * bytes, run * bytes,
                                      work->input[i], order.count, order.after, order.event);
    }
    return status;
}

/* Both kernels take the columns, one more buffer, and then numbers. */
static cl_int launch(struct lane *lane, struct device *device, cl_kernel kernel, cl_mem buffer,
                     const cl_uint *numbers, cl_uint count, const size_t *range)
{
    static const size_t group[] = {GROUP_ITEMS, 1, 1};
    struct order order = place(lane, STAGE_KERNEL, kernel == device->checksum);
    cl_int status = clSetKernelArg(kernel, 0, sizeof(cl_mem), &lane->columns.buffer);

    if (!status)
        status = clSetKernelArg(kernel, 1, sizeof(cl_mem), &buffer);
    for (cl_uint i = 0; i < count && !status; i++)
        status = clSetKernelArg(kernel, 2 + i, sizeof *numbers, &numbers[i]);
    if (status)
        return status;
    return clEnqueueNDRangeKernel(device->queues[STAGE_KERNEL], kernel, 3, NULL, range, group,
                                  order.count, order.after, order.event);
}

static cl_int run_kernels(struct lane *lane, struct device *device)
{
    const struct work *work = lane->work;
    cl_int status = CL_SUCCESS;

    if (work->outputs)
        status =
            launch(lane, device, device->multiply, lane->matrix.buffer,
                   (cl_uint[]){work->sources, work->inputs}, 2,
                   (size_t[]){PAGE_ITEMS, work->outputs, work_column_bytes(work) / PAGE_BYTES});
    if (!status)
        status = launch(lane, device, device->checksum, lane->sums.buffer,
                        (cl_uint[]){work->block_size / KIB}, 1,
                        (size_t[]){GROUP_ITEMS, work->rows, work_columns(work)});
    return status;
}

static cl_int download(struct lane *lane, cl_command_queue queue)
{
    const struct work *work = lane->work;
    unsigned outputs = work->sums_only ? 0 : work->outputs;
    size_t bytes = work_column_bytes(work);
    struct order order;
    cl_int status;

    for (unsigned o = 0, run; o < outputs; o += run) {
        run = adjacent((const uint8_t *const *)work->output + o, outputs - o, bytes);
        order = place(lane, STAGE_DOWNLOAD, false);
        status = clEnqueueReadBuffer(queue, lane->columns.buffer, CL_FALSE,
                                     (work->inputs + o) * bytes, run * bytes, work->output[o],
                                     order.count, order.after, order.event);
        if (status)
            return status;
    }
    order = place(lane, STAGE_DOWNLOAD, true);
    return clEnqueueReadBuffer(queue, lane->sums.buffer, CL_FALSE, 0, sums_bytes(work),
                               lane->host.memory + MATRIX_BYTES, order.count, order.after,
                               order.event);
}

cl_int lane_start(struct lane *lane, struct device *device, struct work *work)
{
    lane->work = work;
    lane->timed = device->timed;

    cl_int status = make_room(lane, device);

    if (!status)
        status = upload(lane, device->queues[STAGE_UPLOAD]);
    if (!status)
        status = run_kernels(lane, device);
    return status ? status : download(lane, device->queues[STAGE_DOWNLOAD]);
}

cl_int lane_poll(const struct lane *lane)
{
    cl_int state = CL_QUEUED;
    cl_int status = clGetEventInfo(lane->last[STAGE_DOWNLOAD], CL_EVENT_COMMAND_EXECUTION_STATUS,
                                   sizeof state, &state, NULL);

    return status ? status : MIN(state, LANE_BUSY);
}

void lane_timing(const struct lane *lane, struct timing *timing)
{
    for (int stage = 0; stage < STAGES; stage++) {
        clGetEventProfilingInfo(lane->first[stage] ? lane->first[stage] : lane->last[stage],
                                CL_PROFILING_COMMAND_START, sizeof(cl_ulong), &timing->start[stage],
                                NULL);
        clGetEventProfilingInfo(lane->last[stage], CL_PROFILING_COMMAND_END, sizeof(cl_ulong),
                                &timing->end[stage], NULL);
    }
}

void lane_end(struct lane *lane, struct device *device, cl_int status)
{
    if (status) {
        device_drain(device);
        lane->matrix_bytes = 0;
    } else {
        memcpy(lane->work->sums, lane->host.memory + MATRIX_BYTES, sums_bytes(lane->work));
    }
    for (int stage = 0; stage < STAGES; stage++) {
        if (lane->first[stage])
            clReleaseEvent(lane->first[stage]);
        if (lane->last[stage])
            clReleaseEvent(lane->last[stage]);
        lane->first[stage] = lane->last[stage] = NULL;
        lane->begun[stage] = false;
    }
    lane->work->result = status ? -EIO : 0;
    lane->work = NULL;
}

cl_int lane_run(struct lane *lane, struct device *device, struct work *work)
{
    cl_int status = lane_start(lane, device, work);

    device_flush(device);
    if (!status)
        status = clWaitForEvents(1, &lane->last[STAGE_DOWNLOAD]);
    lane_end(lane, device, status);
    return status;
}

void lane_free(struct lane *lane, struct device *device)
{
    release(&lane->columns);
    release(&lane->sums);
    release(&lane->matrix);
    device_unpin(device, &lane->host);
}
