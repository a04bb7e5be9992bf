/*
 * Stands in front of an OpenCL driver, and flips one bit on the device. It needs nothing of the
 * product but the order of its kernels' parameters. One thread may use a device while it is armed.
 */
#pragma once

#include <CL/cl.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum flip_stage {
    FLIP_NOTHING,
    FLIP_UPLOAD,
    FLIP_INPUT,  /* in the device's memory, before a kernel reads it */
    FLIP_MATRIX, /* likewise */
    FLIP_PRODUCT,
    FLIP_CHECKSUM,
    FLIP_OUTPUT, /* in the device's memory, after it was hashed */
    FLIP_DOWNLOAD,
    FLIP_BAD_INPUT_CELL, /* the same bit of the same address, each time that it is written */
    FLIP_BAD_SUM_CELL,
    FLIP_STAGES,
};

static const char *const flip_names[FLIP_STAGES] = {
    "nothing",  "upload", "input",    "matrix",         "product",
    "checksum", "output", "download", "bad-input-cell", "bad-sum-cell"};

static struct {
    _Atomic enum flip_stage stage;
    unsigned chances; /* that the stage has had, of which the one numbered `chosen` is taken */
    unsigned chosen;
    uint64_t random;
    unsigned flipped;
    size_t bad_cell;    /* chosen at the first chance */
    void (*hook)(void); /* if not NULL, called before each command */
} flips;

/* The latest kernel arguments: some buffers, of which the sums are the last, and then numbers. */
static _Thread_local struct {
    cl_mem columns, matrices, sums;
    cl_uint buffers;
    cl_uint inputs, sources, block_kib, audit;
} given;

#define FLIP_PAGE ((size_t)4096)
#define FLIP_MATRIX_BYTES ((size_t)2048)
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static inline void flips_arm(enum flip_stage stage, unsigned chosen, uint64_t random)
{
    flips.chances = flips.flipped = 0;
    flips.chosen = chosen;
    flips.random = random;
    flips.stage = stage;
}

static inline bool flips_are_armed(void)
{
    if (flips.hook)
        flips.hook();
    return flips.stage != FLIP_NOTHING;
}

static inline bool is_due(enum flip_stage stage)
{
    return flips.stage == stage && flips.chances++ == flips.chosen;
}

static inline size_t somewhere(size_t start, size_t bytes)
{
    return start + (flips.random >> 3) % bytes;
}

static inline void flip_byte(uint8_t *byte)
{
    *byte ^= 1 << flips.random % 8;
    flips.flipped++;
}

static inline void flip_on_device(cl_command_queue queue, cl_mem buffer, size_t offset)
{
    uint8_t byte;

    if (REAL(clEnqueueReadBuffer)(queue, buffer, CL_TRUE, offset, 1, &byte, 0, NULL, NULL))
        abort();
    flip_byte(&byte);
    if (REAL(clEnqueueWriteBuffer)(queue, buffer, CL_TRUE, offset, 1, &byte, 0, NULL, NULL) ||
        clFinish(queue))
        abort();
}

/* The cell is one of the first that are written. */
static inline void spoil_bad_cell(enum flip_stage stage, cl_command_queue queue, cl_mem buffer,
                                  size_t start, size_t bytes)
{
    if (flips.stage != stage)
        return;
    if (!flips.chances)
        flips.bad_cell = somewhere(start, bytes);
    flips.chances = 1;
    if (flips.bad_cell - start < bytes)
        flip_on_device(queue, buffer, flips.bad_cell);
}

static inline bool is_checksum(cl_kernel kernel)
{
    char name[16] = "";

    clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    return strcmp(name, "checksum") == 0;
}

/* NOLINTBEGIN(misc-definitions-in-headers): a program includes this once. */
cl_int clSetKernelArg(cl_kernel kernel, cl_uint arg_index, size_t arg_size, const void *arg_value)
{
    cl_uint *numbers[] = {&given.inputs, &given.sources, &given.block_kib, &given.audit};

    if (arg_size == sizeof(cl_mem)) {
        given.sums = *(const cl_mem *)arg_value;
        given.columns = arg_index == 0 ? given.sums : given.columns;
        given.matrices = arg_index == 1 ? given.sums : given.matrices;
        given.buffers = arg_index + 1;
    } else {
        *numbers[arg_index - given.buffers] = *(const cl_uint *)arg_value;
    }
    return REAL(clSetKernelArg)(kernel, arg_index, arg_size, arg_value);
}

/* While armed, each command is finished at once, so that a flip falls between two of them. */
cl_int clEnqueueWriteBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_write,
                            size_t offset, size_t size, const void *ptr,
                            cl_uint num_events_in_wait_list, const cl_event *event_wait_list,
                            cl_event *event)
{
    cl_int status =
        REAL(clEnqueueWriteBuffer)(command_queue, buffer, blocking_write, offset, size, ptr,
                                   num_events_in_wait_list, event_wait_list, event);

    if (status || !flips_are_armed() || (status = clFinish(command_queue)) || size < FLIP_PAGE)
        return status;
    if (is_due(FLIP_UPLOAD))
        flip_on_device(command_queue, buffer, somewhere(offset, size));
    spoil_bad_cell(FLIP_BAD_INPUT_CELL, command_queue, buffer, offset, size);
    return CL_SUCCESS;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel, cl_uint work_dim,
                              const size_t *global_work_offset, const size_t *global_work_size,
                              const size_t *local_work_size, cl_uint num_events_in_wait_list,
                              const cl_event *event_wait_list, cl_event *event)
{
    const size_t *range = global_work_size;
    bool armed = flips_are_armed(), hashes = is_checksum(kernel);
    size_t column = hashes ? range[1] * given.block_kib * 1024 : range[2] * FLIP_PAGE;
    size_t start = given.audit * FLIP_PAGE, inputs = given.inputs * column;
    size_t element = 0, sums = range[1] * range[2] * sizeof(uint64_t);
    /* A kernel that was made for its matrix has a range of 1 output, and reads no matrix. */
    bool spoils_matrix = !hashes && range[1] > 1 && is_due(FLIP_MATRIX);

    if (is_due(FLIP_INPUT))
        flip_on_device(command_queue, given.columns, somewhere(start, inputs));
    if (spoils_matrix) {
        element = somewhere(given.audit * FLIP_MATRIX_BYTES, range[1] * given.sources);
        flip_on_device(command_queue, given.matrices, element);
    }

    cl_int status = REAL(clEnqueueNDRangeKernel)(command_queue, kernel, work_dim,
                                                 global_work_offset, range, local_work_size,
                                                 num_events_in_wait_list, event_wait_list, event);

    if (status || !armed || (status = clFinish(command_queue)))
        return status;
    if (spoils_matrix) /* the device keeps its matrices, and the test will use it again */
        flip_on_device(command_queue, given.matrices, element);
    if (!hashes && is_due(FLIP_PRODUCT))
        flip_on_device(command_queue, given.columns, somewhere(start + inputs, range[1] * column));
    if (hashes && is_due(FLIP_CHECKSUM))
        flip_on_device(command_queue, given.sums, somewhere(given.audit * sizeof(uint64_t), sums));
    if (hashes)
        spoil_bad_cell(FLIP_BAD_SUM_CELL, command_queue, given.sums, given.audit * sizeof(uint64_t),
                       sums);
    return CL_SUCCESS;
}

cl_int clEnqueueReadBuffer(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_read,
                           size_t offset, size_t size, void *ptr, cl_uint num_events_in_wait_list,
                           const cl_event *event_wait_list, cl_event *event)
{
    bool armed = flips_are_armed();

    if (buffer != given.sums && is_due(FLIP_OUTPUT))
        flip_on_device(command_queue, buffer, somewhere(offset, size));

    cl_int status = REAL(clEnqueueReadBuffer)(command_queue, buffer, blocking_read, offset, size,
                                              ptr, num_events_in_wait_list, event_wait_list, event);

    if (status || !armed || (status = clFinish(command_queue)))
        return status;
    if (is_due(FLIP_DOWNLOAD))
        flip_byte((uint8_t *)ptr + somewhere(0, size));
    return CL_SUCCESS;
}
/* NOLINTEND(misc-definitions-in-headers) */
