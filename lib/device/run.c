#include "device/run.h"

void run_end(struct run *run)
{
    if (run->length && run->writing)
        group_write(run->group, run->disk, run->buffer, run->offset, run->length, run->result);
    else if (run->length)
        group_read(run->group, run->disk, run->buffer, run->offset, run->length, run->result);
    run->length = 0;
}

void run_add(struct run *run, uint8_t *buffer, uint64_t offset, uint64_t length)
{
    if (!run->length || buffer != run->buffer + run->length ||
        offset != run->offset + run->length) {
        run_end(run);
        run->buffer = buffer;
        run->offset = offset;
    }
    run->length += length;
}

void run_add_on(struct run *run, struct disk *disk, int *result, uint8_t *buffer, uint64_t offset,
                uint64_t length)
{
    if (run->disk != disk)
        run_end(run);
    run->disk = disk;
    run->result = result;
    run_add(run, buffer, offset, length);
}
