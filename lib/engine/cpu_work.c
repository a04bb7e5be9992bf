/* One work on the calling thread, a piece at a time, so that each byte leaves memory only once. */
#include "base/util.h"
#include "engine/engine.h"

#include <isa-l/erasure_code.h>
#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h> /* renames the XXH3 calls to ones that use the widest vectors */
#endif

#define CACHE_BYTES (512 * KIB) /* one piece of every column should fit in a core's own cache */

struct pass {
    const struct work *work;
    size_t piece;
    uint8_t *tables;
    uint8_t *scratch; /* one piece of each output, if they are not kept */
    XXH3_state_t *hash[MAX_COLUMNS + MAX_PARITY];
};

static void do_piece(const struct pass *pass, size_t offset)
{
    const struct work *work = pass->work;
    uint8_t *input[MAX_COLUMNS], *output[MAX_PARITY];

    for (unsigned i = 0; i < work->inputs; i++) {
        input[i] = (uint8_t *)work->input[i] + offset;
        XXH3_64bits_update(pass->hash[i], input[i], pass->piece);
    }
    if (!work->outputs)
        return;
    for (unsigned o = 0; o < work->outputs; o++)
        output[o] = work->sums_only ? pass->scratch + o * pass->piece : work->output[o] + offset;
    ec_encode_data((int)pass->piece, (int)work->sources, (int)work->outputs, pass->tables, input,
                   output);
    for (unsigned o = 0; o < work->outputs; o++)
        XXH3_64bits_update(pass->hash[work->inputs + o], output[o], pass->piece);
}

static void do_row(const struct pass *pass, size_t row)
{
    const struct work *work = pass->work;
    size_t columns = work_columns(work);

    for (size_t c = 0; c < columns; c++)
        XXH3_64bits_reset(pass->hash[c]);
    for (size_t done = 0; done < work->block_size; done += pass->piece)
        do_piece(pass, row * work->block_size + done);
    for (size_t c = 0; c < columns; c++)
        work->sums[c * work->rows + row] = XXH3_64bits_digest(pass->hash[c]);
}

void cpu_work(struct work *work)
{
    struct pass pass = {.work = work, .piece = work->block_size};
    size_t columns = work_columns(work);

    while (work->outputs && pass.piece > PAGE_BYTES && pass.piece * columns > CACHE_BYTES)
        pass.piece /= 2;
    if (work->outputs) {
        pass.tables = NEW(uint8_t, (size_t)TABLE_BYTES * work->sources * work->outputs);
        ec_init_tables((int)work->sources, (int)work->outputs, work->matrix, pass.tables);
        if (work->sums_only)
            pass.scratch = must(aligned_alloc(PAGE_BYTES, pass.piece * work->outputs));
    }
    for (size_t c = 0; c < columns; c++)
        pass.hash[c] = must(XXH3_createState());
    for (size_t row = 0; row < work->rows; row++)
        do_row(&pass, row);
    for (size_t c = 0; c < columns; c++)
        XXH3_freeState(pass.hash[c]);
    free(pass.scratch);
    free(pass.tables);
    work->result = 0;
}
