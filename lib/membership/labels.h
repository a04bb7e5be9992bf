/* Reading and writing labels, and flushing members. Everything here waits. Loop thread only. */
#pragma once

#include "membership/array.h"
#include "membership/placement.h"

struct labels {
    struct label *newest; /* the caller frees it; NULL if neither copy is valid */
    enum label_verdict verdict[2];
    unsigned older; /* the copy to overwrite first */
    bool outgrown;  /* the second copy is not lost, but the disk has been enlarged past it */
    /* Of a second copy that is there alone. Unless it lies here, `newest` is NULL. */
    enum placement placement;
    uint8_t end_uuid[UUID_BYTES];
    uint32_t end_self;
};

static inline bool labels_too_new(const struct labels *labels)
{
    return labels->verdict[0] == LABEL_TOO_NEW || labels->verdict[1] == LABEL_TOO_NEW;
}

/* -errno only if neither copy can be read. */
int labels_read(struct array_env *env, struct disk *disk, struct labels *labels);

/* Labels a disk that is not active, as a column's metadata device. 0 or -errno. */
int labels_write_first(struct array *array, struct disk *disk, unsigned self);
/* Likewise as a spare. `sampled`: only samples have shown it to be blank. */
int labels_write_spare(struct array *array, struct disk *disk, bool sampled);
/*
 * A change of shape is one write of the labels, with the same tokens, to an array that is offline.
 * All that `next` describes must be durable by then, and all that the old label does still is. So
 * whichever label a crash leaves as the newest is right, and every metadata device keeps up with
 * it.
 */

/* First, to each disk that `next` adds with its records. That label never outranks a member's. */
int labels_write_ahead(struct array *array, const struct label *next, struct disk *disk,
                       unsigned self);
/* Then to the members. It leaves the array suspended. Returns how many have not taken it, or
 * -EIO if none has. */
int labels_switch(struct array *array, struct label *next);

/* Of a disk that is no longer a member. 0 or -errno. */
int labels_erase(struct array *array, struct disk *disk);

/* The results of writes, by member: to its metadata device, and to its blocks. Start from zeros. */
struct faults {
    int metadev[MAX_COLUMNS], blocks[MAX_COLUMNS];
};

/* Flushes the metadata devices, the parity members, and the served data members that were written
 * to. */
void faults_flush(struct array *array, struct faults *faults);
void faults_flush_metadevs(struct array *array, struct faults *faults);
