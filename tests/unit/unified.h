/* Stands in front of the driver, so that any device can be run as one that shares the host's
 * memory. */
#pragma once

#include <CL/cl.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>

static bool claims_unified, claims_gpu, claims_ecc;
static atomic_uint allocations;

/* NOLINTBEGIN(misc-definitions-in-headers): a test program includes this once. */
cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size,
                       void *param_value, size_t *param_value_size_ret)
{
    __typeof__(clGetDeviceInfo) *real = dlsym(RTLD_NEXT, __func__);
    cl_int status = real(device, param_name, param_value_size, param_value, param_value_size_ret);

    if (param_name == CL_DEVICE_HOST_UNIFIED_MEMORY)
        *(cl_bool *)param_value = claims_unified;
    if (param_name == CL_DEVICE_ERROR_CORRECTION_SUPPORT)
        *(cl_bool *)param_value = claims_ecc;
    if (param_name == CL_DEVICE_TYPE && claims_gpu)
        *(cl_device_type *)param_value = CL_DEVICE_TYPE_GPU;
    return status;
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host_ptr,
                      cl_int *errcode_ret)
{
    __typeof__(clCreateBuffer) *real = dlsym(RTLD_NEXT, __func__);

    allocations++;
    return real(context, flags, size, host_ptr, errcode_ret);
}
/* NOLINTEND(misc-definitions-in-headers) */
