/*
 * A lane carries one work at a time through a device: upload, kernels, download. It owns the device
 * memory for that, which grows to fit. A device that shares the host's memory gets copies too: in
 * place it could spoil the only inputs that its results are checked against. Used by the thread
 * that has the device. All zeros is idle.
 */
#pragma once

#include "engine/device.h"

#define LANE_BUSY 1

struct device_buffer {
    cl_mem buffer;
    size_t bytes;
};

struct lane {
    struct device_buffer columns, matrices, sums;
    struct pinned
        host; /* a page for the matrices on their way up, then the sums on their way down */
    bool
        has_matrix[2]; /* `matrices` equals that page: in the half for works, and that for audits */

    /* Of the work in hand. */
    struct work *work;
    const cl_command_queue *queues;
    int64_t enqueued_at;
    bool begun[STAGES];
    cl_event first[STAGES], last[STAGES]; /* events cost CPU time: `first` is only for timing */
};

/* Allocates now for works of up to `bytes`, which would else seem slow at first. */
cl_int lane_reserve(struct lane *lane, struct device *device, size_t bytes);
/* Enqueues all of `work`, for device_flush() to send. lane_end() must follow, come what may. */
cl_int lane_start(struct lane *lane, struct device *device, const struct multiplier *multiplier,
                  struct work *work);
/* LANE_BUSY, CL_SUCCESS or an error. */
cl_int lane_poll(const struct lane *lane);
/* Hands over the sums, times and result. After an error it blocks until the device is still. */
void lane_end(struct lane *lane, struct device *device, cl_int status);

/* All of the above, and blocks. */
cl_int lane_run(struct lane *lane, struct device *device, const struct multiplier *multiplier,
                struct work *work);
void lane_free(struct lane *lane, struct device *device);
