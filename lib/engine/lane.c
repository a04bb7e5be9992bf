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

static uint32_t page_of(const struct lane *lane, size_t column)
{
    const struct work *work = lane->work;
    size_t pages = work_column_bytes(work) / PAGE_BYTES;

    if (!lane->in_place)
        return column * pages;
    if (column < work->inputs)
        return (work->input[column] - work->room) / PAGE_BYTES;
    column -= work->inputs;
    return work->sums_only ? column * pages : (work->output[column] - work->room) / PAGE_BYTES;
}

static cl_int grow_host(struct lane *lane, struct device *device, size_t sums)
{
    size_t bytes = PAGE_BYTES + round_up(sums, SUMS_STEP);

    if (lane->host.bytes >= bytes)
        return CL_SUCCESS;
    device_unpin(device, &lane->host);
    lane->briefed = false;
    return device_pin(device, &lane->host, bytes);
}

/* Drivers allocate only at first use. */
static cl_int claim(struct device *device, struct device_buffer *buffer, size_t bytes)
{
    const cl_uint zero = 0;
    cl_int status = grow(device, buffer, bytes);

    return status
               ?: clEnqueueFillBuffer(device->queues[STAGE_KERNEL], buffer->buffer, &zero,
                                      sizeof zero, 0, bytes, 0, NULL, NULL);
}

cl_int lane_reserve(struct lane *lane, struct device *device, size_t bytes)
{
    size_t sums = round_up(bytes / PAGE_BYTES * sizeof(uint64_t), SUMS_STEP);
    cl_int status = claim(device, &lane->columns, round_up(bytes, COLUMNS_STEP));

    if (!status)
        status = claim(device, &lane->sums, sums);
    if (!status)
        status = claim(device, &lane->brief, sizeof(struct brief));
    if (!status)
        status = grow_host(lane, device, sums);
    return status ?: device_drain(device);
}

static cl_int write_brief(struct lane *lane, struct device *device)
{
    const struct work *work = lane->work;
    struct brief brief = {0};
    cl_int status = grow_host(lane, device, sums_bytes(work));

    if (status)
        return status;
    for (size_t c = 0; c < work_columns(work); c++)
        brief.places[c] = page_of(lane, c);
    memcpy(brief.matrix, work->matrix, (size_t)work->outputs * work->sources);
    lane->briefed = lane->briefed && memcmp(lane->host.memory, &brief, sizeof brief) == 0;
    memcpy(lane->host.memory, &brief, sizeof brief);
    return CL_SUCCESS;
}

/* Gives the kernels one of the lane's own buffers, of at least `bytes`. */
static cl_int give_own(struct lane *lane, struct device *device, enum argument argument,
                       struct device_buffer *buffer, size_t bytes)
{
    cl_int status = grow(device, buffer, bytes);

    if (!status)
        status = clRetainMemObject(buffer->buffer);
    lane->arguments[argument] = status ? NULL : buffer->buffer;
    return status;
}

/* Gives them host memory. The host leaves it alone until the buffer has been mapped. */
static cl_int give_host(struct lane *lane, struct device *device, enum argument argument,
                        void *memory, size_t bytes)
{
    cl_int status;

    lane->arguments[argument] =
        clCreateBuffer(device->context, CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR,
                       round_up(bytes, PAGE_BYTES), memory, &status);
    return status;
}

static cl_int arrange_transfers(struct lane *lane, struct device *device)
{
    const struct work *work = lane->work;
    size_t bytes = round_up(work_columns(work) * work_column_bytes(work), COLUMNS_STEP);
    cl_int status = give_own(lane, device, ARGUMENT_INPUTS, &lane->columns, bytes);

    if (!status)
        status = give_own(lane, device, ARGUMENT_OUTPUTS, &lane->columns, bytes);
    if (!status)
        status = give_own(lane, device, ARGUMENT_BRIEF, &lane->brief, sizeof(struct brief));
    if (!status)
        status = give_own(lane, device, ARGUMENT_SUMS, &lane->sums,
                          round_up(sums_bytes(work), SUMS_STEP));
    return status;
}

static cl_int arrange_in_place(struct lane *lane, struct device *device)
{
    const struct work *work = lane->work;
    cl_int status = give_host(lane, device, ARGUMENT_INPUTS, work->room, work->room_bytes);

    if (!status && work->outputs && work->sums_only)
        status = give_own(lane, device, ARGUMENT_OUTPUTS, &lane->columns,
                          round_up(work->outputs * work_column_bytes(work), COLUMNS_STEP));
    else if (!status)
        status = give_own(lane, device, ARGUMENT_OUTPUTS,
                          &(struct device_buffer){lane->arguments[ARGUMENT_INPUTS], SIZE_MAX}, 0);
    if (!status)
        status = give_host(lane, device, ARGUMENT_BRIEF, lane->host.memory, sizeof(struct brief));
    if (!status)
        status = give_host(lane, device, ARGUMENT_SUMS, host_sums(lane), sums_bytes(work));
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
    if (first && stage != STAGE_UPLOAD && lane->last[stage - 1])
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

static cl_int upload(struct lane *lane, cl_command_queue queue)
{
    const struct work *work = lane->work;
    size_t bytes = work_column_bytes(work);
    cl_int status = CL_SUCCESS;

    if (!lane->briefed)
        status = clEnqueueWriteBuffer(queue, lane->brief.buffer, CL_FALSE, 0, sizeof(struct brief),
                                      lane->host.memory, 0, NULL, NULL);
    lane->briefed = true;
    for (unsigned i = 0, run; i < work->inputs && !status; i += run) {
        run = adjacent(work->input + i, work->inputs - i, bytes);

        struct order order = place(lane, STAGE_UPLOAD, i + run == work->inputs);

        status = clEnqueueWriteBuffer(queue, lane->columns.buffer, CL_FALSE, i * bytes, run * bytes,
                                      work->input[i], order.count, order.after, order.event);
    }
    return status;
}

static cl_int launch(struct lane *lane, cl_kernel kernel, const size_t *range, struct order order)
{
    static const size_t group[] = {GROUP_ITEMS, 1, 1};
    const struct work *work = lane->work;
    const cl_uint numbers[] = {work->inputs, work->sources, work->block_size / KIB};
    cl_int status = CL_SUCCESS;

    for (cl_uint i = 0; i < ARGUMENTS && !status; i++)
        status = clSetKernelArg(kernel, i, sizeof(cl_mem), &lane->arguments[i]);
    for (cl_uint i = 0; i < COUNT_OF(numbers) && !status; i++)
        status = clSetKernelArg(kernel, ARGUMENTS + i, sizeof *numbers, &numbers[i]);
    if (status)
        return status;
    return clEnqueueNDRangeKernel(lane->queues[STAGE_KERNEL], kernel, 3, NULL, range, group,
                                  order.count, order.after, order.event);
}

static cl_int multiply(struct lane *lane, const struct multiplier *multiplier, struct order order)
{
    const struct work *work = lane->work;
    const size_t range[] = {PAGE_BYTES / multiplier->word_bytes,
                            multiplier->special ? 1 : work->outputs,
                            work_column_bytes(work) / PAGE_BYTES};

    return launch(lane, multiplier->kernel, range, order);
}

cl_int lane_repeat(struct lane *lane, const struct multiplier *multiplier)
{
    return multiply(lane, multiplier, (struct order){0});
}

static cl_int run_kernels(struct lane *lane, struct device *device,
                          const struct multiplier *multiplier)
{
    const struct work *work = lane->work;
    cl_int status = CL_SUCCESS;

    if (work->outputs)
        status = multiply(lane, multiplier, place(lane, STAGE_KERNEL, false));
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
                                     (work->inputs + o) * bytes, run * bytes, work->output[o],
                                     order.count, order.after, order.event);
        if (status)
            return status;
    }
    order = place(lane, STAGE_DOWNLOAD, true);
    return clEnqueueReadBuffer(queue, lane->sums.buffer, CL_FALSE, 0, sums_bytes(work),
                               host_sums(lane), order.count, order.after, order.event);
}

/* Only a map promises that host memory holds what the kernels wrote. */
static cl_int map_once(struct lane *lane, enum argument argument, size_t bytes, bool last)
{
    cl_command_queue queue = lane->queues[STAGE_DOWNLOAD];
    struct order order = place(lane, STAGE_DOWNLOAD, false);
    cl_int status;
    void *mapped = clEnqueueMapBuffer(queue, lane->arguments[argument], CL_FALSE, CL_MAP_READ, 0,
                                      bytes, order.count, order.after, order.event, &status);

    if (status)
        return status;
    order = place(lane, STAGE_DOWNLOAD, last);
    return clEnqueueUnmapMemObject(queue, lane->arguments[argument], mapped, 0, NULL, order.event);
}

static cl_int map_results(struct lane *lane)
{
    const struct work *work = lane->work;
    cl_int status = CL_SUCCESS;

    if (work->outputs && !work->sums_only)
        status = map_once(lane, ARGUMENT_OUTPUTS, work->room_bytes, false);
    return status ? status : map_once(lane, ARGUMENT_SUMS, sums_bytes(work), true);
}

cl_int lane_start(struct lane *lane, struct device *device, const struct multiplier *multiplier,
                  struct work *work)
{
    lane->work = work;
    lane->queues = work->timed ? device->timed_queues : device->queues;
    lane->in_place = device->info.unified && work->room;

    cl_int status = work->timed ? device_make_timed_queues(device) : CL_SUCCESS;

    if (!status)
        status = write_brief(lane, device);
    if (!status)
        status = lane->in_place ? arrange_in_place(lane, device) : arrange_transfers(lane, device);
    lane->enqueued_at = monotonic_now();
    if (!status && !lane->in_place)
        status = upload(lane, lane->queues[STAGE_UPLOAD]);
    if (!status)
        status = run_kernels(lane, device, multiplier);
    if (status)
        return status;
    return lane->in_place ? map_results(lane) : download(lane, lane->queues[STAGE_DOWNLOAD]);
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

/* The two clocks are matched at the moment that the first command was enqueued. A stage that did
 * not run keeps an empty interval. */
static void note_times(const struct lane *lane)
{
    int first_stage = lane->in_place ? STAGE_KERNEL : STAGE_UPLOAD;
    int64_t shift = 0;

    memset(lane->work->times, 0, sizeof lane->work->times);
    for (int stage = first_stage; stage < STAGES; stage++) {
        cl_event first = lane->first[stage] ?: lane->last[stage];

        if (stage == first_stage)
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
        lane->briefed = false;
    } else {
        memcpy(lane->work->sums, host_sums(lane), sums_bytes(lane->work));
        if (lane->work->timed)
            note_times(lane);
    }
    for (int argument = 0; argument < ARGUMENTS; argument++) {
        if (lane->arguments[argument])
            clReleaseMemObject(lane->arguments[argument]);
        lane->arguments[argument] = NULL;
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
    release(&lane->brief);
    device_unpin(device, &lane->host);
}
