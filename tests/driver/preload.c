/*
 * A faulty OpenCL driver for the program tests, to be put in LD_PRELOAD. Its settings:
 *
 *     DRIVER_CLAIMS   any of the words own-memory, shared-memory, ecc and unprotected
 *     DRIVER_FLIP     a path. Once it holds "STAGE CHANCE RANDOM", a bit is flipped, and it is
 * deleted. DRIVER_SECRETS  if set, a mapped buffer begins with memory that the kernel cannot do
 * direct I/O on
 */
#include "tests/driver/flips.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MEMFD_SECRET 447                  /* the system call, on every architecture */
#define SECRET_BYTES ((size_t)256 * 1024) /* they count as locked memory, which is scarce */

static void read_order(const char *path)
{
    char stage[32], chance[32], random[32];
    FILE *file = fopen(path, "re");

    if (!file)
        return;
    if (fscanf(file, "%31s %31s %31s", stage, chance, random) == 3)
        for (enum flip_stage s = FLIP_UPLOAD; s < FLIP_STAGES; s++)
            if (strcmp(stage, flip_names[s]) == 0)
                flips_arm(s, strtoul(chance, NULL, 10), strtoull(random, NULL, 10));
    fclose(file);
}

static void follow_order(void)
{
    const char *path = getenv("DRIVER_FLIP");

    if (path && flips.stage == FLIP_NOTHING)
        read_order(path);
    else if (path && flips.flipped)
        unlink(path);
}

__attribute__((constructor)) static void begin(void)
{
    flips.hook = follow_order;
}

__attribute__((destructor)) static void end(void)
{
    follow_order();
}

static bool claims(const char *word)
{
    return strstr(getenv("DRIVER_CLAIMS") ?: "", word);
}

static void answer(void *value, const char *if_true, const char *if_false)
{
    if (claims(if_true) || claims(if_false))
        *(cl_bool *)value = claims(if_true);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size,
                       void *param_value, size_t *param_value_size_ret)
{
    cl_int status = REAL(clGetDeviceInfo)(device, param_name, param_value_size, param_value,
                                          param_value_size_ret);

    if (param_value && param_name == CL_DEVICE_HOST_UNIFIED_MEMORY)
        answer(param_value, "shared-memory", "own-memory");
    if (param_value && param_name == CL_DEVICE_ERROR_CORRECTION_SUPPORT)
        answer(param_value, "ecc", "unprotected");
    return status;
}

/* Enough for a buffer that is only mapped, to get memory for transfers. */
void *clEnqueueMapBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_map,
                         cl_map_flags map_flags, size_t offset, size_t size,
                         cl_uint num_events_in_wait_list, const cl_event *event_wait_list,
                         cl_event *event, cl_int *errcode_ret)
{
    if (!getenv("DRIVER_SECRETS"))
        return REAL(clEnqueueMapBuffer)(command_queue, buffer, blocking_map, map_flags, offset,
                                        size, num_events_in_wait_list, event_wait_list, event,
                                        errcode_ret);

    int fd = (int)syscall(MEMFD_SECRET, 0), access = PROT_READ | PROT_WRITE;
    size_t secret = size < SECRET_BYTES ? size : SECRET_BYTES;
    void *memory = mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (fd < 0 || ftruncate(fd, (off_t)secret) || memory == MAP_FAILED ||
        mmap(memory, secret, access, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)
        abort();
    close(fd);
    *errcode_ret = CL_SUCCESS;
    return memory;
}

cl_int clEnqueueUnmapMemObject(cl_command_queue command_queue, cl_mem memobj, void *mapped_ptr,
                               cl_uint num_events_in_wait_list, const cl_event *event_wait_list,
                               cl_event *event)
{
    if (getenv("DRIVER_SECRETS"))
        return CL_SUCCESS;
    return REAL(clEnqueueUnmapMemObject)(command_queue, memobj, mapped_ptr, num_events_in_wait_list,
                                         event_wait_list, event);
}
