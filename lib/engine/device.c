#include "engine/device.h"

#include "engine/kernels.h"
#include "runtime/util.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

int device_fail(struct error *error, const char *action, cl_int status)
{
    return error_fail(error, "cannot %s (OpenCL error %d)", action, status);
}

static cl_int make_queues(const struct device *device, cl_command_queue *queues,
                          cl_command_queue_properties properties)
{
    cl_int status = CL_SUCCESS;

    for (int stage = 0; stage < STAGES && !status; stage++)
        if (!queues[stage])
            queues[stage] =
                clCreateCommandQueue(device->context, device->info.id, properties, &status);
    return status;
}

cl_int device_make_timed_queues(struct device *device)
{
    return make_queues(device, device->timed_queues, CL_QUEUE_PROFILING_ENABLE);
}

static void fail_build(const struct device *device, cl_program program, cl_int status,
                       struct error *error)
{
    size_t size = 0;

    clGetProgramBuildInfo(program, device->info.id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);

    char *text = NEW(char, size + 1);

    clGetProgramBuildInfo(program, device->info.id, CL_PROGRAM_BUILD_LOG, size, text, NULL);
    error_fail(error, "cannot build the kernels (OpenCL error %d): %.1000s", status, text);
    free(text);
}

cl_program device_build(const struct device *device, const char **texts, cl_uint count,
                        struct error *error)
{
    cl_int status;
    cl_program program = clCreateProgramWithSource(device->context, count, texts, NULL, &status);

    if (status) {
        device_fail(error, "load the kernels", status);
        return NULL;
    }
    status = clBuildProgram(program, 1, &device->info.id, "-cl-std=CL1.2 -w", NULL, NULL);
    if (!status)
        return program;
    fail_build(device, program, status, error);
    clReleaseProgram(program);
    return NULL;
}

/* Gives it queues and kernels, or else closes it. */
static struct device *equip(struct device *device, struct error *error)
{
    cl_int status = make_queues(device, device->queues, 0);

    device->general.word_bytes = GENERAL_WORD_BYTES;
    if (!status)
        device->general.kernel = clCreateKernel(device->program, "multiply", &status);
    if (!status)
        device->checksum = clCreateKernel(device->program, "checksum", &status);
    if (!status)
        return device;
    device_fail(error, "make queues and kernels", status);
    device_close(device);
    return NULL;
}

struct device *device_open(const struct device_info *info, struct error *error)
{
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                          (cl_context_properties)info->platform, 0};
    struct device *device = NEW(struct device, 1);
    cl_int status;

    device->info = *info;
    device->context = clCreateContext(properties, 1, &info->id, NULL, NULL, &status);
    if (status)
        device_fail(error, "make a context", status);
    else
        device->program = device_build(device, (const char *[]){general_source}, 1, error);
    if (device->program)
        return equip(device, error);
    device_close(device);
    return NULL;
}

struct device *device_twin(const struct device *device, struct error *error)
{
    struct device *twin = NEW(struct device, 1);

    twin->info = device->info;
    twin->context = device->context;
    twin->program = device->program;
    clRetainContext(twin->context);
    clRetainProgram(twin->program);
    return equip(twin, error);
}

/* Returns the last error. */
static cl_int for_each_queue(struct device *device, cl_int (*call)(cl_command_queue queue))
{
    cl_int status = CL_SUCCESS;

    for (int stage = 0; stage < STAGES; stage++) {
        if (device->queues[stage])
            status = call(device->queues[stage]) ?: status;
        if (device->timed_queues[stage])
            status = call(device->timed_queues[stage]) ?: status;
    }
    return status;
}

void device_flush(struct device *device)
{
    for_each_queue(device, clFlush);
}

/* Mesa's rusticl 22.3 waits only for commands that have not been flushed, so it is given one. */
static cl_int finish_queue(cl_command_queue queue)
{
    cl_int status = clEnqueueMarkerWithWaitList(queue, 0, NULL, NULL);

    return clFinish(queue) ?: status;
}

cl_int device_drain(struct device *device)
{
    device_flush(device);
    return for_each_queue(device, finish_queue);
}

void device_close(struct device *device)
{
    if (device->checksum)
        clReleaseKernel(device->checksum);
    if (device->general.kernel)
        clReleaseKernel(device->general.kernel);
    if (device->program)
        clReleaseProgram(device->program);
    for_each_queue(device, clReleaseCommandQueue);
    if (device->context)
        clReleaseContext(device->context);
    free(device);
}

static cl_int allocate_ordinary(struct pinned *pinned, size_t bytes)
{
    pinned->memory = aligned_alloc(PAGE_BYTES, round_up(bytes, PAGE_BYTES));
    pinned->bytes = pinned->memory ? bytes : 0;
    return pinned->memory ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
}

/* The buffer stays mapped, and no command names it: transfers are given pointers into it. */
cl_int device_pin(struct device *device, struct pinned *pinned, size_t bytes)
{
    size_t padded = bytes + PAGE_BYTES; /* a mapping need not start on a page */
    cl_int status;

    *pinned = (struct pinned){0};
    if (device->info.unified)
        return allocate_ordinary(pinned, bytes);
    pinned->buffer = clCreateBuffer(device->context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
                                    padded, NULL, &status);
    if (!status)
        pinned->mapped =
            clEnqueueMapBuffer(device->queues[STAGE_UPLOAD], pinned->buffer, CL_TRUE,
                               CL_MAP_READ | CL_MAP_WRITE, 0, padded, 0, NULL, NULL, &status);
    if (status) {
        device_unpin(device, pinned);
        return status;
    }
    pinned->memory = (uint8_t *)pinned->mapped + -(uintptr_t)pinned->mapped % PAGE_BYTES;
    pinned->bytes = bytes;
    return CL_SUCCESS;
}

/* Direct I/O needs the kernel to take hold of a buffer's pages, which it cannot do for some
 * drivers' mappings. vmsplice() takes hold of them in the same way, and needs no disk. */
static bool takes_direct_io(const struct pinned *pinned)
{
    struct iovec ends[] = {{pinned->memory, 1}, {pinned->memory + pinned->bytes - 1, 1}};
    bool takes = true;
    int fds[2];

    if (pipe2(fds, O_CLOEXEC) < 0)
        return true;
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        takes &= vmsplice(fds[1], &ends[i], 1, SPLICE_F_NONBLOCK) >= 0 || errno != EFAULT;
    close(fds[0]);
    close(fds[1]);
    return takes;
}

cl_int device_pin_for_disks(struct device *device, struct pinned *pinned, size_t bytes)
{
    cl_int status = device_pin(device, pinned, bytes);

    if (status || takes_direct_io(pinned))
        return status;
    device_unpin(device, pinned);
    return allocate_ordinary(pinned, bytes);
}

void device_unpin(struct device *device, struct pinned *pinned)
{
    cl_command_queue queue = device->queues[STAGE_UPLOAD];

    if (pinned->mapped) {
        clEnqueueUnmapMemObject(queue, pinned->buffer, pinned->mapped, 0, NULL, NULL);
        clFinish(queue);
    }
    if (pinned->buffer)
        clReleaseMemObject(pinned->buffer);
    else
        free(pinned->memory);
    *pinned = (struct pinned){0};
}
