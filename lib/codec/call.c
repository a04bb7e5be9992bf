#include "codec/call.h"

#include <isa-l/erasure_code.h>

#define STEP_BYTES (64 * KIB) /* keeps a step in the cache, and its length within ISA-L's int */

static void multiply(const struct call *call, struct tables *kept)
{
    const struct work *work = &call->work;
    uint8_t *tables = tables_in(kept, work->sources, work->outputs, work->matrix);
    uint8_t *input[MAX_DATA], *output[MAX_PARITY];

    for (size_t at = call->done; at < call->bytes; at += STEP_BYTES) {
        for (unsigned s = 0; s < work->sources; s++)
            input[s] = (uint8_t *)work->input[s] + at;
        for (unsigned o = 0; o < work->outputs; o++)
            output[o] = work->output[o] + at;
        ec_encode_data((int)MIN(call->bytes - at, STEP_BYTES), (int)work->sources,
                       (int)work->outputs, tables, input, output);
    }
}

/* ISA-L adds to outputs in place, so it needs only the matrix's first column. */
static void update(const struct call *call, struct tables *kept)
{
    const struct work *work = &call->work;
    uint8_t factors[MAX_PARITY], *output[MAX_PARITY];

    for (size_t o = 0; o < work->outputs; o++)
        factors[o] = work->matrix[o * work->sources];

    uint8_t *tables = tables_in(kept, 1, work->outputs, factors);

    for (size_t at = call->done; at < call->bytes; at += STEP_BYTES) {
        for (unsigned o = 0; o < work->outputs; o++)
            output[o] = work->output[o] + at;
        for (unsigned s = 0; s < 2; s++)
            ec_encode_data_update((int)MIN(call->bytes - at, STEP_BYTES), 1, (int)work->outputs, 0,
                                  tables, (uint8_t *)work->input[s] + at, output);
    }
}

static void checksum(const struct call *call)
{
    size_t block_size = call->work.block_size;
    struct work part;

    work_copy(&part, &call->work);
    for (size_t at = call->done; at < call->bytes; at += work_column_bytes(&part)) {
        part.rows = MIN((call->bytes - at) / block_size, UINT16_MAX);
        part.input[0] = call->work.input[0] + at;
        part.sums = call->work.sums + at / block_size;
        cpu_work(&part);
    }
}

void call_finish_on_cpu(struct call *call, struct tables *kept)
{
    if (call->done == call->bytes)
        return;
    if (call->kind == CALL_PRODUCT)
        multiply(call, kept);
    else if (call->kind == CALL_UPDATE)
        update(call, kept);
    else
        checksum(call);
    call->done = call->bytes;
}
