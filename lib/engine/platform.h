/* Which OpenCL devices there are, and which of them a configuration chooses. Any thread. */
#pragma once

#include "engine/compute.h"

#include <CL/cl.h>

#define MAX_FOUND 64

struct device_info {
    cl_platform_id platform;
    cl_device_id id;
    unsigned platform_index, device_index;
    enum engine_kind kind;
    bool unified; /* it shares the host's memory */
    cl_ulong largest_buffer;
    char address[32]; /* "opencl:P.D" */
    char name[96];
};

struct device_list {
    unsigned platforms, count;
    struct device_info devices[MAX_FOUND];
};

/* Blocks in the drivers. A platform that fails to answer has no devices. */
void platform_list(struct device_list *list);

/* NULL if there is no such device. */
const struct device_info *platform_find(const struct device_list *list, unsigned platform,
                                        unsigned device);
bool platform_chosen(const struct compute_options *options, const struct device_info *info);
/* Why `options` choose nothing from `list`, for the operator. */
const char *platform_why_none(const struct compute_options *options,
                              const struct device_list *list);

/* A text property of a device, cut to fit; empty if the driver will not say. */
void platform_text(cl_device_id id, cl_device_info property, char *text, size_t size);
