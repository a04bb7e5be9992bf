/*
 * A lane carries one work at a time through a device: upload, kernels, download. It owns the device
 * memory for that, which grows to fit. Used by the thread that has the device. All zeros is idle.
 */
#pragma once

#include "engine/device.h"

#define LANE_BUSY 1

struct device_buffer {
    cl_mem buffer;
    size_t bytes;
};

/* When each stage of a work ran, in nanoseconds on the device's clock. */
struct timing {
    cl_ulong start[STAGES], end[STAGES];
};

struct lane {
    struct work *work;
    struct device_buffer columns, sums, matrix;
    struct pinned host;  /* the matrix on its way up, then the sums on their way down */
    size_t matrix_bytes; /* how much of that matrix the device has already */
    bool timed, begun[STAGES];
    cl_event first[STAGES], last[STAGES]; /* events cost CPU time: `first` is only for timing */
};

/* Enqueues all of `work`, for device_flush() to send. Whatever it returns, lane_end() must follow.
 */
cl_int lane_start(struct lane *lane, struct device *device, struct work *work);
/* LANE_BUSY, CL_SUCCESS or an error. */
cl_int lane_poll(const struct lane *lane);
/* Of a work that has succeeded, on a timed device. */
void lane_timing(const struct lane *lane, struct timing *timing);
/* Hands over the sums and the result. After an error it blocks until the device is still. */
void lane_end(struct lane *lane, struct device *device, cl_int status);

/* All of the above, and blocks. */
cl_int lane_run(struct lane *lane, struct device *device, struct work *work);
void lane_free(struct lane *lane, struct device *device);
