/* Stands in front of the driver, so that any device can be run both in place and with transfers. */
#pragma once

#include <CL/cl.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>

static bool claims_unified, claims_gpu;
static atomic_uint transfers, allocations;

/* NOLINTBEGIN(misc-definitions-in-headers): a test program includes this once. */
cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size,
                       void *param_value, size_t *param_value_size_ret)
{
    __typeof__(clGetDeviceInfo) *real = dlsym(RTLD_NEXT, __func__);
    cl_int status = real(device, param_name, param_value_size, param_value, param_value_size_ret);

    if (param_name == CL_DEVICE_HOST_UNIFIED_MEMORY)
        *(cl_bool *)param_value = claims_unified;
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

cl_int clEnqueueWriteBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_write,
                            size_t offset, size_t size, const void *ptr,
                            cl_uint num_events_in_wait_list, const cl_event *event_wait_list,
                            cl_event *event)
{
    __typeof__(clEnqueueWriteBuffer) *real = dlsym(RTLD_NEXT, __func__);

    transfers++;
    return real(command_queue, buffer, blocking_write, offset, size, ptr, num_events_in_wait_list,
                event_wait_list, event);
}

cl_int clEnqueueReadBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_read,
                           size_t offset, size_t size, void *ptr, cl_uint num_events_in_wait_list,
                           const cl_event *event_wait_list, cl_event *event)
{
    __typeof__(clEnqueueReadBuffer) *real = dlsym(RTLD_NEXT, __func__);

    transfers++;
    return real(command_queue, buffer, blocking_read, offset, size, ptr, num_events_in_wait_list,
                event_wait_list, event);
}
/* NOLINTEND(misc-definitions-in-headers) */
