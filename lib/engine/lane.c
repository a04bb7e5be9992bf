#include "engine/lane.h"

#include "engine/kernels.h"

#include <errno.h>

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

static uint8_t *host_sums(const struct lane *lane)
{
    return lane->host.memory + PAGE_BYTES;
}

static void forget_matrices(struct lane *lane)
{
    memset(lane->has_matrix, false, sizeof lane->has_matrix);
}

static cl_int grow_host(struct lane *lane, struct device *device, size_t sums)
{
    size_t bytes = PAGE_BYTES + round_up(sums, SUMS_STEP);

    if (lane->host.bytes >= bytes)
        return CL_SUCCESS;
    device_unpin(device, &lane->host);
    forget_matrices(lane);
    return device_pin(device, &lane->host, bytes);
}

/* Makes room for columns of `bytes` in all, and for `sums` bytes of their checksums. Each buffer
 * has one place more, because an audit begins one place further on. */
static cl_int make_room(struct lane *lane, struct device *device, size_t bytes, size_t sums)
{
    cl_int status = grow(device, &lane->columns, round_up(bytes, COLUMNS_STEP) + PAGE_BYTES);

    if (!status)
        status = grow(device, &lane->matrices, 2 * MATRIX_BYTES);
    if (!status)
        status = grow(device, &lane->sums, round_up(sums, SUMS_STEP) + sizeof(uint64_t));
    return status ?: grow_host(lane, device, sums);
}

/* Drivers allocate only at first use. */
cl_int lane_reserve(struct lane *lane, struct device *device, size_t bytes)
{
    const struct device_buffer *buffers[] = {&lane->columns, &lane->matrices, &lane->sums};
    const cl_uint zero = 0;
    cl_int status = make_room(lane, device, bytes, bytes / PAGE_BYTES * sizeof(uint64_t));

    for (size_t i = 0; i < COUNT_OF(buffers) && !status; i++)
        status = clEnqueueFillBuffer(device->queues[STAGE_KERNEL], buffers[i]->buffer, &zero,
                                     sizeof zero, 0, buffers[i]->bytes, 0, NULL, NULL);
    return status ?: device_drain(device);
}

/* Where a column begins in the device's buffer. */
static size_t column_offset(const struct work *work, size_t column)
{
    return work->audit * PAGE_BYTES + column * work_column_bytes(work);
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
    if (last || (first && lane->work->timed))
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
    size_t offset = work->audit * MATRIX_BYTES, bytes = (size_t)work->outputs * work->sources;
    uint8_t *staged = lane->host.memory + offset;

    if (!bytes || (lane->has_matrix[work->audit] && memcmp(staged, work->matrix, bytes) == 0))
        return CL_SUCCESS;
    memcpy(staged, work->matrix, bytes);
    memset(staged + bytes, 0, MATRIX_BYTES - bytes);
    lane->has_matrix[work->audit] = true;
    return clEnqueueWriteBuffer(queue, lane->matrices.buffer, CL_FALSE, offset, MATRIX_BYTES,
                                staged, 0, NULL, NULL);
}

static cl_int upload(struct lane *lane, cl_command_queue queue)
{
    const struct work *work = lane->work;
    size_t bytes = work_column_bytes(work);
    cl_int status = upload_matrix(lane, queue);

    for (unsigned i = 0, run; i < work->inputs && !status; i += run) {
        run = adjacent(work->input + i, work->inputs - i, bytes);

        struct order order = place(lane, STAGE_UPLOAD, i + run == work->inputs);

        status = clEnqueueWriteBuffer(queue, lane->columns.buffer, CL_FALSE, column_offset(work, i),
                                      run * bytes, work->input[i], order.count, order.after,
                                      order.event);
    }
    return status;
}

static cl_int launch(struct lane *lane, cl_kernel kernel, const size_t *range, struct order order)
{
    static const size_t group[] = {GROUP_ITEMS, 1, 1};
    const struct work *work = lane->work;
    const cl_mem buffers[] = {lane->columns.buffer, lane->matrices.buffer, lane->sums.buffer};
    const cl_uint numbers[] = {work->inputs, work->sources, work->block_size / KIB, work->audit};
    cl_int status = CL_SUCCESS;

    for (cl_uint i = 0; i < COUNT_OF(buffers) && !status; i++)
        status = clSetKernelArg(kernel, i, sizeof(cl_mem), &buffers[i]);
    for (cl_uint i = 0; i < COUNT_OF(numbers) && !status; i++)
        status = clSetKernelArg(kernel, COUNT_OF(buffers) + i, sizeof *numbers, &numbers[i]);
    if (status)
        return status;
    return clEnqueueNDRangeKernel(lane->queues[STAGE_KERNEL], kernel, 3, NULL, range, group,
                                  order.count, order.after, order.event);
}

static cl_int run_kernels(struct lane *lane, struct device *device,
                          const struct multiplier *multiplier)
{
    const struct work *work = lane->work;
    cl_int status = CL_SUCCESS;

    if (work->outputs)
        status = launch(lane, multiplier->kernel, multiplier_range(multiplier, work).items,
                        place(lane, STAGE_KERNEL, false));
    if (status)
        return status;
    return launch(lane, device->checksum, (size_t[]){GROUP_ITEMS, work->rows, work_columns(work)},
                  place(lane, STAGE_KERNEL, true));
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
                                     column_offset(work, work->inputs + o), run * bytes,
                                     work->output[o], order.count, order.after, order.event);
        if (status)
            return status;
    }
    order = place(lane, STAGE_DOWNLOAD, true);
    return clEnqueueReadBuffer(queue, lane->sums.buffer, CL_FALSE, work->audit * sizeof *work->sums,
                               sums_bytes(work), host_sums(lane), order.count, order.after,
                               order.event);
}

cl_int lane_start(struct lane *lane, struct device *device, const struct multiplier *multiplier,
                  struct work *work)
{
    lane->work = work;
    lane->queues = work->timed ? device->timed_queues : device->queues;

    cl_int status = work->timed ? device_make_timed_queues(device) : CL_SUCCESS;

    if (!status)
        status =
            make_room(lane, device, work_columns(work) * work_column_bytes(work), sums_bytes(work));
    lane->enqueued_at = monotonic_now();
    if (!status)
        status = upload(lane, lane->queues[STAGE_UPLOAD]);
    if (!status)
        status = run_kernels(lane, device, multiplier);
    return status ?: download(lane, lane->queues[STAGE_DOWNLOAD]);
}

cl_int lane_poll(const struct lane *lane)
{
    cl_int state = CL_QUEUED;
    cl_int status = clGetEventInfo(lane->last[STAGE_DOWNLOAD], CL_EVENT_COMMAND_EXECUTION_STATUS,
                                   sizeof state, &state, NULL);

    return status ? status : MIN(state, LANE_BUSY);
}

static int64_t device_time(cl_event event, cl_profiling_info moment)
{
    cl_ulong time = 0;

    clGetEventProfilingInfo(event, moment, sizeof time, &time, NULL);
    return (int64_t)time;
}

/* The two clocks are matched at the moment that the first command was enqueued. */
static void note_times(const struct lane *lane)
{
    int64_t shift = 0;

    for (int stage = STAGE_UPLOAD; stage < STAGES; stage++) {
        cl_event first = lane->first[stage] ?: lane->last[stage];

        if (stage == STAGE_UPLOAD)
            shift = lane->enqueued_at - device_time(first, CL_PROFILING_COMMAND_QUEUED);
        lane->work->times[stage] =
            (struct interval){shift + device_time(first, CL_PROFILING_COMMAND_START),
                              shift + device_time(lane->last[stage], CL_PROFILING_COMMAND_END)};
    }
}

void lane_end(struct lane *lane, struct device *device, cl_int status)
{
    if (status) {
        device_drain(device);
        forget_matrices(lane);
    } else {
        memcpy(lane->work->sums, host_sums(lane), sums_bytes(lane->work));
        if (lane->work->timed)
            note_times(lane);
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

cl_int lane_run(struct lane *lane, struct device *device, const struct multiplier *multiplier,
                struct work *work)
{
    cl_int status = lane_start(lane, device, multiplier, work);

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
    release(&lane->matrices);
    device_unpin(device, &lane->host);
}
