/* An array of random files on a bed, and a plain copy to check it against. */
#pragma once

#include "tests/rig/bed.h"

struct trial {
    unsigned k, m, rows;
    uint32_t block_size;
    bool most_empty;
    unsigned meta_files; /* of the first parity member */
    unsigned patterns;   /* how many random ones; 0 for all */
    const struct compute_options *real;

    enum job_kind faulty_job;
    enum engine_fault fault;

    /* Plain copies of each data member, padded with zeros, and of the parity that they imply. */
    uint8_t *columns[MAX_COLUMNS];
    uint64_t sizes[MAX_DATA];
};

size_t trial_bytes(const struct trial *trial);
/* Makes the members, boots, and creates the array. */
void trial_begin(struct bed *bed, struct trial *trial);
void trial_end(struct bed *bed, struct trial *trial);
/* Changes the start of a data block, on the member and in the copy. */
void trial_edit(struct bed *bed, struct trial *trial, unsigned column, unsigned row);
/* Runs a job that must exit 0. */
void trial_job(struct bed *bed, enum job_kind kind);
/* The array must be healthy, and every member equal to its copy. */
void trial_check(struct bed *bed, const struct trial *trial);
