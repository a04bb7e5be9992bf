/* The writing half of a sync: new parity and records for the rows that need them. */
#pragma once

#include "job/survey.h"

/* Start from zeros, and set `taken`. */
struct rewrite {
    struct pass pass;
    const struct survey *survey;
    bool taken[MAX_DATA];     /* its changes have passed the guard */
    bool held_back[MAX_DATA]; /* it may still differ, so its stamp must not be renewed */
    uint64_t redo_after;      /* if not 0, rows of later batches are computed again */
};

/* Waits. */
int rewrite_run(struct rewrite *rewrite, struct job *job, const struct survey *survey);
