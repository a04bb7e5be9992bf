/*
 * The writing half of a sync: new parity and records for the rows that need them. Loop thread only.
 */
#pragma once

#include "job/scan.h"

/* Start from zeros, and set `taken` and `accepts_lost`. */
struct rewrite {
    struct pass pass;
    const struct change_scan *scan;
    bool taken[MAX_DATA]; /* its changes have passed the guard */
    bool moved[MAX_DATA]; /* but it has been written to since */
    bool accepts_lost[MAX_DATA];
    bool held_back[MAX_DATA]; /* it may still differ, so its stamp must not be renewed */
    uint64_t began_after;     /* a transaction number */
    unsigned caught;          /* devices, when the pass began */
    bool redoing;             /* the rows that the label calls suspect */
};

/* Waits. */
int rewrite_run(struct rewrite *rewrite, struct job *job, const struct change_scan *scan);
