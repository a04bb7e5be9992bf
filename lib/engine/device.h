/* An open OpenCL device. Every call may block in the driver. One thread at a time. */
#pragma once

#include "engine/platform.h"
#include "runtime/error.h"

/* A kernel that multiplies a matrix by columns. */
struct multiplier {
    cl_kernel kernel;
    size_t word_bytes;
    bool special; /* made for one matrix */
};

struct kernel_range {
    size_t items[3];
};

/* An item for each word of each page, and for each output unless the kernel does them all. */
static inline struct kernel_range multiplier_range(const struct multiplier *multiplier,
                                                   const struct work *work)
{
    return (struct kernel_range){{PAGE_BYTES / multiplier->word_bytes,
                                  multiplier->special ? 1 : work->outputs,
                                  work_column_bytes(work) / PAGE_BYTES}};
}

struct device {
    struct device_info info;
    cl_context context;
    /* One for each stage, so that the stages of different works overlap. Timestamps cost some
     * drivers that overlap, so they have queues of their own, made on demand. */
    cl_command_queue queues[STAGES], timed_queues[STAGES];
    cl_program program;
    struct multiplier general;
    cl_kernel checksum;
};

/* Builds the general kernels. NULL on error. */
struct device *device_open(const struct device_info *info, struct error *error);
/* The same context and program, with queues and kernels for another thread. That thread may call
 * this while the first uses `device`. NULL on error. */
struct device *device_twin(const struct device *device, struct error *error);
void device_close(struct device *device);

/* `texts` are joined. NULL on error. */
cl_program device_build(const struct device *device, const char **texts, cl_uint count,
                        struct error *error);
cl_int device_make_timed_queues(struct device *device);
/* Sends what has been enqueued to the device. If that fails, the commands fail or hang. */
void device_flush(struct device *device);
/* Returns once the device has left all host memory alone. */
cl_int device_drain(struct device *device);

/* Host memory that the device can reach without a copy. All zeros is none. */
struct pinned {
    cl_mem buffer; /* NULL for ordinary memory, as a device that shares the host's gets */
    void *mapped;
    uint8_t *memory; /* page-aligned */
    size_t bytes;
};

cl_int device_pin(struct device *device, struct pinned *pinned, size_t bytes);
/* The same, or ordinary memory if members could not be read into the driver's. */
cl_int device_pin_for_disks(struct device *device, struct pinned *pinned, size_t bytes);
void device_unpin(struct device *device, struct pinned *pinned);

/* Fills in `error` with the driver's `status`, and returns -1. */
int device_fail(struct error *error, const char *action, cl_int status);
