/*
 * Compares data members with their checksums. It reads no parity, and writes nothing. Loop thread
 * only.
 */
#pragma once

#include "job/pass.h"

/* The other member whose old blocks a member's differing blocks most often equal. */
struct resemblance {
    unsigned column;
    uint64_t blocks; /* less those that equal yet another's */
};

/* Start from zeros, and set `pass.reads`. */
struct change_scan {
    struct pass pass;
    struct counts counts;
    uint64_t used[MAX_DATA];       /* blocks that were not zeros at the last sync */
    uint64_t replaced[MAX_DATA];   /* of those, how many differ, apart from known damage */
    uint64_t disputable[MAX_DATA]; /* blocks of known damage that could be edits */
    bool unreadable[MAX_DATA];     /* a block that may hide an edit */
    struct resemblance resembles[MAX_DATA];
    /* A bit for each 2^shift rows: something in them differs. */
    uint8_t *differing;
    unsigned shift;
};

/* Waits. The job's counts are left as they were. */
int change_scan_run(struct change_scan *scan, struct job *job);
/* Whether anything may differ from `first` up to `end`. */
bool scan_differs(const struct change_scan *scan, uint64_t first, uint64_t end);
void change_scan_free(struct change_scan *scan);
