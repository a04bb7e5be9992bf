#include "engine/device.h"

#include "base/util.h"
#include "engine/kernels.h"

int device_fail(struct error *error, const char *action, cl_int status)
{
    return error_fail(error, "cannot %s (OpenCL error %d)", action, status);
}

static int make_queues(struct device *device, struct error *error)
{
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                          (cl_context_properties)device->info.platform, 0};
    cl_int status;

    device->context = clCreateContext(properties, 1, &device->info.id, NULL, NULL, &status);
    for (int stage = 0; stage < STAGES && !status; stage++)
        device->queues[stage] =
            clCreateCommandQueue(device->context, device->info.id,
                                 device->timed ? CL_QUEUE_PROFILING_ENABLE : 0, &status);
    return status ? device_fail(error, "make a context and its queues", status) : 0;
}

static int fail_build(const struct device *device, cl_int status, struct error *error)
{
    size_t size = 0;

    clGetProgramBuildInfo(device->program, device->info.id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);

    char *text = NEW(char, size + 1);

    clGetProgramBuildInfo(device->program, device->info.id, CL_PROGRAM_BUILD_LOG, size, text, NULL);
    error_fail(error, "cannot build the kernels (OpenCL error %d): %.1000s", status, text);
    free(text);
    return -1;
}

static int build_kernels(struct device *device, struct error *error)
{
    const char *source = kernel_source;
    cl_int status;

    device->program = clCreateProgramWithSource(device->context, 1, &source, NULL, &status);
    if (status)
        return device_fail(error, "load the kernels", status);
    status = clBuildProgram(device->program, 1, &device->info.id, "-cl-std=CL1.2 -w", NULL, NULL);
    if (status)
        return fail_build(device, status, error);
    device->multiply = clCreateKernel(device->program, "multiply", &status);
    if (!status)
        device->checksum = clCreateKernel(device->program, "checksum", &status);
    return status ? device_fail(error, "load the kernels", status) : 0;
}

struct device *device_open(const struct device_info *info, bool timed, struct error *error)
{
    struct device *device = NEW(struct device, 1);

    device->info = *info;
    device->timed = timed;
    if (make_queues(device, error) < 0 || build_kernels(device, error) < 0) {
        device_close(device);
        return NULL;
    }
    return device;
}

void device_flush(struct device *device)
{
    for (int stage = 0; stage < STAGES; stage++)
        clFlush(device->queues[stage]);
}

void device_drain(struct device *device)
{
    device_flush(device);
    for (int stage = 0; stage < STAGES; stage++)
        clFinish(device->queues[stage]);
}

void device_close(struct device *device)
{
    if (device->checksum)
        clReleaseKernel(device->checksum);
    if (device->multiply)
        clReleaseKernel(device->multiply);
    if (device->program)
        clReleaseProgram(device->program);
    for (int stage = 0; stage < STAGES; stage++)
        if (device->queues[stage])
            clReleaseCommandQueue(device->queues[stage]);
    if (device->context)
        clReleaseContext(device->context);
    free(device);
}

/* The buffer stays mapped, and no command names it: transfers are given pointers into it. */
cl_int device_pin(struct device *device, struct pinned *pinned, size_t bytes)
{
    size_t padded = bytes + PAGE_BYTES; /* a mapping need not start on a page */
    cl_int status;

    *pinned = (struct pinned){0};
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

void device_unpin(struct device *device, struct pinned *pinned)
{
    cl_command_queue queue = device->queues[STAGE_UPLOAD];

    if (pinned->mapped) {
        clEnqueueUnmapMemObject(queue, pinned->buffer, pinned->mapped, 0, NULL, NULL);
        clFinish(queue);
    }
    if (pinned->buffer)
        clReleaseMemObject(pinned->buffer);
    *pinned = (struct pinned){0};
}
