/* The steps of a directed test on a small volume. All wait. */
#pragma once

#include "runtime/util.h"
#include "tests/rig/live_bed.h"

#define BLOCK PAGE_BYTES

/* Boots, and starts the array. */
void step_start(struct bed *bed);
/* The job must not fail. */
void step_job(struct bed *bed, enum job_kind kind);
/* As 2+1, with chunks of one block. */
void step_create_striped(struct bed *bed, uint64_t member_bytes);
/* Fill blocks of an export with one byte. */
int step_fill_from(struct bed *bed, unsigned index, unsigned first, unsigned blocks, uint8_t byte);
int step_fill(struct bed *bed, unsigned index, unsigned blocks, uint8_t byte);
/* The read must succeed. */
uint8_t step_first_byte(struct bed *bed, unsigned index, unsigned block);
