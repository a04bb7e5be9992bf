#include "engine/platform.h"

#include "runtime/util.h"

#include <pthread.h>
#include <stdio.h>

#define MAX_PLATFORMS 16

void platform_text(cl_device_id id, cl_device_info property, char *text, size_t size)
{
    char whole[1024] = "";

    clGetDeviceInfo(id, property, sizeof whole - 1, whole, NULL);
    snprintf(text, size, "%.*s", (int)size - 1, whole);
}

static void add_devices(struct device_list *list, cl_platform_id platform, unsigned index)
{
    cl_device_id ids[MAX_FOUND];
    cl_uint count = 0;

    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_FOUND, ids, &count) != CL_SUCCESS)
        return;
    for (unsigned d = 0; d < count && list->count < MAX_FOUND; d++) {
        struct device_info *info = &list->devices[list->count++];
        cl_device_type type = 0;
        cl_bool unified = CL_FALSE;

        clGetDeviceInfo(ids[d], CL_DEVICE_TYPE, sizeof type, &type, NULL);
        clGetDeviceInfo(ids[d], CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof unified, &unified, NULL);
        *info = (struct device_info){
            .platform = platform,
            .id = ids[d],
            .platform_index = index,
            .device_index = d,
            .kind = type & CL_DEVICE_TYPE_GPU ? ENGINE_GPU : ENGINE_OPENCL,
            .unified = unified,
        };
        clGetDeviceInfo(ids[d], CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof info->largest_buffer,
                        &info->largest_buffer, NULL);
        snprintf(info->address, sizeof info->address, "opencl:%u.%u", index, d);
        platform_text(ids[d], CL_DEVICE_NAME, info->name, sizeof info->name);
    }
}

void platform_list(struct device_list *list)
{
    /* Drivers set themselves up in these calls, and not all can do so on two threads at once. */
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;

    pthread_mutex_lock(&mutex);
    if (clGetPlatformIDs(MAX_PLATFORMS, platforms, &count) != CL_SUCCESS)
        count = 0;
    list->platforms = MIN(count, MAX_PLATFORMS);
    list->count = 0;
    for (unsigned p = 0; p < list->platforms; p++)
        add_devices(list, platforms[p], p);
    pthread_mutex_unlock(&mutex);
}

const struct device_info *platform_find(const struct device_list *list, unsigned platform,
                                        unsigned device)
{
    for (unsigned i = 0; i < list->count; i++)
        if (list->devices[i].platform_index == platform && list->devices[i].device_index == device)
            return &list->devices[i];
    return NULL;
}

bool platform_chosen(const struct compute_options *options, const struct device_info *info)
{
    if (options->choice != CHOOSE_LISTED)
        return options->choice != CHOOSE_CPU && info->kind == ENGINE_GPU;
    for (unsigned i = 0; i < options->device_count; i++)
        if (options->devices[i].platform == info->platform_index &&
            options->devices[i].device == info->device_index)
            return true;
    return false;
}

const char *platform_why_none(const struct compute_options *options, const struct device_list *list)
{
    if (!list->platforms)
        return "no OpenCL platform is installed";
    if (options->choice == CHOOSE_LISTED)
        return "no listed OpenCL device is present";
    return "no OpenCL platform has a GPU";
}
