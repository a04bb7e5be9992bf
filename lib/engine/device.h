/* An open OpenCL device. Every call may block in the driver. One thread at a time. */
#pragma once

#include "base/error.h"
#include "engine/platform.h"

enum stage {
    STAGE_UPLOAD,
    STAGE_KERNEL,
    STAGE_DOWNLOAD,
    STAGES,
};

struct device {
    struct device_info info;
    cl_context context;
    cl_command_queue queues[STAGES]; /* one each, so that the stages of different works overlap */
    bool timed;
    cl_program program;
    cl_kernel multiply, checksum;
};

/* Builds the kernels. With `timed`, events carry timestamps, which costs some drivers their
 * overlap. NULL on error. */
struct device *device_open(const struct device_info *info, bool timed, struct error *error);
void device_close(struct device *device);
/* Sends what has been enqueued to the device. If that fails, the commands fail or hang. */
void device_flush(struct device *device);
/* Returns once the device has left all host memory alone. */
void device_drain(struct device *device);

/* Host memory that the device can reach without a copy. All zeros is none. */
struct pinned {
    cl_mem buffer;
    void *mapped;
    uint8_t *memory; /* page-aligned */
    size_t bytes;
};

cl_int device_pin(struct device *device, struct pinned *pinned, size_t bytes);
void device_unpin(struct device *device, struct pinned *pinned);

/* Fills in `error` with the driver's `status`, and returns -1. */
int device_fail(struct error *error, const char *action, cl_int status);
