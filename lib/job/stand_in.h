/* Copies of the ends, as inputs to the decoding of one row. Loop thread only. */
#pragma once

#include "job/batch.h"

/* batch_compute_row() has taken some inputs for zeros. `copies` has, for each input, its index
 * among the job's copies, or -1. This adds their share to the outputs, and renews `made`. Waits. */
void stand_ins_add(struct batch *batch, unsigned i, const struct plan *plan, const int *copies);
