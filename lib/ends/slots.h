/* Reads the slots in which a metadata device keeps copies of the ends. Loop thread only. */
#pragma once

#include "layout/copy_area.h"
#include "membership/array.h"

#define SLOT_UNREADABLE 0

struct slot_sums {
    struct area area;
    size_t count;
    uint64_t *sums; /* each slot's checksum, or SLOT_UNREADABLE; the caller frees them */
};

/* A slot counts as zeros if it is in `except`, or comes after the disk has stopped answering.
 * Waits. */
struct slot_sums slots_read(struct array *array, struct disk *metadev, struct area area,
                            struct area except);

/* The slots of every metadata device that can be read. Start from `{array}`. */
struct survey {
    struct array *array;
    struct slot_sums of_parity[MAX_PARITY];
};

/* Waits. */
void survey_take(struct survey *survey);
void survey_free(struct survey *survey);
