/* What may be amiss with a member of an array that has a label. Nothing here waits. */
#pragma once

#include "membership/array.h"

bool is_damaged(const struct array *array, const struct member *member);
bool is_changed(const struct array *array, const struct member *member);
bool is_shrunk(const struct array *array, const struct member *member);
bool is_grown_copy(const struct array *array, const struct member *member);
bool is_touched(const struct array *array, const struct member *member);
bool had_writer(const struct array *array, const struct member *member);
bool is_touched_since_scrub(const struct array *array, const struct member *member);
bool may_be_outdated_copy(const struct array *array, const struct member *member);
bool is_another_device(const struct array *array, const struct member *member);
bool seems_overwritten(const struct array *array, const struct member *member);
bool is_unknown(const struct array *array, const struct member *member);
bool is_rewritten(const struct array *array, const struct member *member);
bool has_lost(const struct array *array, const struct member *member);
bool is_partly_covered(const struct array *array, const struct member *member);
bool outgrows_parity(const struct array *array, const struct member *member);
/* The bytes at its end that a plain sync would not protect. */
uint64_t uncovered_bytes(const struct array *array, const struct member *member);
bool is_uncovered(const struct array *array, const struct member *member);
/* The bytes past the size that parity covers, if they may be in use. */
uint64_t added_bytes(const struct array *array, const struct member *member);
/* Read-write: now, or at some time since a job last compared all of it. */
bool is_mounted(const struct array *array, const struct member *member);
bool was_mounted(const struct array *array, const struct member *member);
bool differs_in_samples(const struct array *array, const struct member *member);
/* It holds bytes that parity has not seen, or may at any moment, so it counts as one loss. */
bool is_ahead_of_parity(const struct array *array, const struct member *member);
