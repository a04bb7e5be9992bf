/*
 * A stripe request's step of writing blocks in place, where that changes no parity: some cells of a
 * request, and what their disks hold now. Owned by one fiber.
 */
#pragma once

#include "membership/labels.h"
#include "stripe/stripe.h"

struct repair {
    struct stripe *stripe;
    struct array *array;
    struct disk **disks; /* as the stripe's cells: where each is to go, or NULL */
    unsigned count;
    uint8_t *const *writes; /* likewise: an update's new bytes; or NULL */
    struct block *blocks;   /* of the column that was last listed */
    bool in_own_room;       /* blocks are read over their cells, since new parity is in its room */
    bool hung;
    struct faults faults;
    int refused[MAX_COLUMNS]; /* by member: why a block that was written did not stay */
};

/* One cell, and where it lies. */
struct block {
    unsigned i, column;
    struct cell *cell;
    struct disk **disk;
    const struct member *member;
    uint64_t offset, length;
    uint8_t *found; /* what its disk holds, or NULL if that cannot be read */
    int error;
};

typedef bool block_test(const struct repair *repair, const struct block *block);

struct repair *repair_new(struct stripe *stripe);
void repair_free(struct repair *repair);
/* Frees one that has only read, and takes out a member that hung. Returns as stripe.h says. */
int repair_finish(struct repair *repair);
struct block repair_block(const struct repair *repair, unsigned i, unsigned column);
/* Adds the cells that pass the test. */
void repair_choose(struct repair *repair, block_test *test);
/* Lists in `blocks` the chosen cells of a column that pass the test, if there is one, and reads
 * what their disks hold. Returns how many there are, or 0 once a disk has hung. Waits. */
unsigned repair_read(struct repair *repair, unsigned column, block_test *test);
/* Reads the disks of all the chosen cells at once, over those cells. `errors` is by member.
 * Waits. */
void repair_read_all(struct repair *repair, int *errors);
/* Writes all the chosen cells, and does not flush them. Errors go to `refused`. Waits. */
void repair_write(struct repair *repair);
/* Waits for the group, and counts the time. */
void repair_wait(struct repair *repair, struct group *group, enum track track);
