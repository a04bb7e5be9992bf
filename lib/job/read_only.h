/* Jobs on an array whose labels and records cannot be written. Loop thread only. */
#pragma once

#include "job/target.h"

/* A format and its arguments. */
#define READ_ONLY_TEXT(array)                                                                      \
    "the parity of %s cannot be written to (%s), so it can only be checked, and have data "        \
    "members rebuilt",                                                                             \
        (array)->spec.name, strerror(-(array)->view->read_only)

/* The last blocks of the files that are being rebuilt, by column; NULL where there is none. */
struct last_blocks {
    uint8_t *bytes[MAX_DATA];
};

/* Each of these does nothing unless the array is read-only. Those that return -1 fail the job. */

/* Refuses all but a diff, a rebuild, and a scrub that repairs only named block devices. */
int read_only_check_job(struct job *job);
/* Refuses all but data members, and a file that is at its full size and is not blank. */
int read_only_check_targets(struct targets *targets, bool readmits);
/* Before a stripe is written to a target: lists what is lost, and takes out a file's last block. */
void read_only_hold_back(struct stripe *stripe, const struct member *member,
                         struct last_blocks *held);
/* Once all other blocks are durable, gives a file its last block and its size. Waits. */
int read_only_finish(struct job *job, const struct member *member, const struct last_blocks *held);
void last_blocks_free(struct last_blocks *held);
