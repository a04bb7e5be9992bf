/* Which rows need attention: by their records, and by the label's zones. Nothing here waits. */
#pragma once

#include "format/record.h"
#include "membership/array.h"

bool row_is_protected(const struct array *array, const struct block_record *blocks);
/* Whether any block of the row is not good. */
bool row_is_marked(const struct array *array, const struct block_record *blocks);
bool zone_is_marked(const struct array *array, uint64_t row);
/* Takes effect on disk before any record that is stored later. */
void zone_mark(struct array *array, uint64_t row);
unsigned zone_bit(const struct array *array, uint64_t row);
