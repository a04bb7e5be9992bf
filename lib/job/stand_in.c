/*
 * The batch holds what the members hold now, which a sync may take in and a repair must save. So a
 * copy cannot be put in its block's place. But decoding is linear, so the copies can be added to
 * the result one at a time, through one buffer.
 */
#include "job/stand_in.h"

#include <isa-l/erasure_code.h>
#include <xxhash.h>

#define TABLE_BYTES 32 /* ISA-L's, for each element of a matrix */

void stand_ins_add(struct batch *batch, unsigned i, const struct plan *plan, const int *copies)
{
    const struct array *array = batch->array;
    size_t size = array->label->block_size;
    uint8_t matrix[MAX_PARITY * MAX_DATA], factors[MAX_PARITY], tables[MAX_PARITY * TABLE_BYTES];
    uint8_t *outputs[MAX_PARITY], *bytes = NULL;

    for (unsigned n = 0; n < plan->inputs; n++) {
        if (copies[n] < 0)
            continue;
        if (!bytes) {
            bytes = NEW(uint8_t, size);
            matrix_decode(array->k, plan->input, plan->output, plan->outputs, matrix);
        }
        if (!copies_read(&batch->job->copies, (unsigned)copies[n], bytes))
            break;
        for (unsigned out = 0; out < plan->outputs; out++) {
            factors[out] = matrix[out * array->k + n];
            outputs[out] = batch_spare(batch, out, i);
        }
        ec_init_tables(1, (int)plan->outputs, factors, tables);
        ec_encode_data_update((int)size, 1, (int)plan->outputs, 0, tables, bytes, outputs);
        REACHED(array->env, copies_stood_in);
    }
    for (unsigned out = 0; bytes && out < plan->outputs; out++)
        batch_block(batch, plan->output[out], i)->made =
            XXH3_64bits(batch_spare(batch, out, i), size);
    free(bytes);
}
