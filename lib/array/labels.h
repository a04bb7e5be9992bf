/*
 * Reading labels, writing them to every home, and failing the members that cannot be written to.
 * Everything here waits. Those that write return -1 once the array is halted. Loop thread only.
 */
#pragma once

#include "array/placement.h"
#include "array/state.h"

struct labels {
    struct label *newest; /* the caller frees it; NULL if neither copy is valid */
    enum label_verdict verdict[2];
    unsigned older; /* the copy to overwrite first */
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

/* Makes the label in memory durable, in both copies on every active home. */
int labels_commit(struct array *array);
/* The same, in a new generation: a home that misses it is stale from then on. */
int labels_advance(struct array *array);

/* Reads the labels back, and deals with each home that has lost them, as every commit does. */
int labels_verify(struct array *array);
/* Commits under new tokens alone, so that a copy of a home from before now is stale. */
int labels_renew(struct array *array);
/* Labels a disk that is not active, as a column's home. 0 or -errno. */
int labels_write_first(struct array *array, struct disk *disk, unsigned self);
/* Likewise as a spare. `sampled`: only samples have shown it to be blank. */
int labels_write_spare(struct array *array, struct disk *disk, bool sampled);

/* The results of writes, by member: to its home, and to its blocks. Start from zeros. */
struct faults {
    int home[MAX_COLUMNS], blocks[MAX_COLUMNS];
};

/* Flushes the homes, the parity members, and the served data members that were written to. */
void faults_flush(struct array *array, struct faults *faults);
void faults_flush_homes(struct array *array, struct faults *faults);
/* Whether faults_settle() could go on without those members. Does not wait. */
bool faults_are_bearable(const struct array *array, const struct faults *faults);
/*
 * Fails those members, durably, so that work can go on without them. It halts the array instead if
 * a filesystem is full, if no home would be left, or if a volume would lack more than m members or
 * most of its homes. The caller must hold no metadata buffer.
 */
int faults_settle(struct array *array, const struct faults *faults);

/* Those that hold the records, but for one on `except`, which may be NULL. Does not wait. */
unsigned homes_count(const struct array *array, const struct disk *except);
