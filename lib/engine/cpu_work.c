/* One work on the calling thread, a piece at a time, so that each byte leaves memory only once. */
#include "engine/engine.h"
#include "engine/tables.h"
#include "runtime/stream.h"
#include "runtime/util.h"

#include <isa-l/erasure_code.h>
#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h> /* renames the XXH3 calls to ones that use the widest vectors */
#endif

#define CACHE_BYTES (512 * KIB) /* what a core's own cache holds with ease */
#define CACHE_WAYS 16           /* how many lines it holds whose addresses end alike */
#define COPY_PITCH (PAGE_BYTES + LINE_BYTES)

struct pass {
    const struct work *work;
    size_t piece;
    uint8_t *tables;  /* NULL if there are no outputs */
    uint8_t *scratch; /* one piece of each output, if they are streamed or not kept; else NULL */
    uint8_t *copies;  /* one piece of each source, if they are gathered; else NULL */
    XXH3_state_t *states[MAX_COLUMNS + MAX_PARITY]; /* only if a block takes several pieces */
};

/* Adds the piece of `column` at `offset` to its block's checksum. */
static void hash(const struct pass *pass, size_t column, size_t offset, const uint8_t *piece)
{
    const struct work *work = pass->work;
    uint64_t *sum = &work->sums[column * work->rows + offset / work->block_size];
    XXH3_state_t *state = pass->states[column];

    if (!state) {
        *sum = XXH3_64bits(piece, pass->piece);
        return;
    }
    if (offset % work->block_size == 0)
        XXH3_64bits_reset(state);
    XXH3_64bits_update(state, piece, pass->piece);
    if ((offset + pass->piece) % work->block_size == 0)
        *sum = XXH3_64bits_digest(state);
}

/* Returns a copy of a source's page, and has the next source's on its way. */
static uint8_t *gather(const struct pass *pass, size_t source, size_t offset)
{
    const struct work *work = pass->work;
    uint8_t *copy = pass->copies + source * COPY_PITCH;

    memcpy(copy, work->input[source] + offset, PAGE_BYTES);
    for (size_t at = 0; source + 1 < work->sources && at < PAGE_BYTES; at += LINE_BYTES)
        __builtin_prefetch(work->input[source + 1] + offset + at, 0, 2);
    return copy;
}

/* Reading all columns side by side keeps more of memory's answers on their way than hashing one
 * after another does, so the multiplication goes first, unless the sources are gathered. */
static void do_piece(const struct pass *pass, size_t offset)
{
    const struct work *work = pass->work;
    uint8_t *pieces[MAX_COLUMNS + MAX_PARITY], **output = pieces + work->inputs;
    size_t early = pass->copies ? work->sources : 0;

    for (unsigned i = 0; i < work->inputs; i++)
        pieces[i] = (uint8_t *)work->input[i] + offset;
    for (unsigned o = 0; o < work->outputs; o++)
        output[o] = pass->scratch ? pass->scratch + o * (pass->piece + LINE_BYTES)
                                  : work->output[o] + offset;
    for (size_t c = 0; c < early; c++) {
        pieces[c] = gather(pass, c, offset);
        hash(pass, c, offset, pieces[c]);
    }
    if (pass->tables)
        ec_encode_data((int)pass->piece, (int)work->sources, (int)work->outputs, pass->tables,
                       pieces, output);
    for (size_t c = early; c < work_columns(work); c++)
        hash(pass, c, offset, pieces[c]);
    for (unsigned o = 0; pass->scratch && !work->sums_only && o < work->outputs; o++)
        stream_copy(work->output[o] + offset, output[o], pass->piece);
}

/* A sample of a device's work is scattered over pages that no cache or TLB holds. Asking for them
 * all at once lets the misses overlap. */
static void prefetch(const struct work *work, size_t step)
{
    for (unsigned i = 0; i < work->inputs; i++)
        for (size_t at = 0; at < work_column_bytes(work); at += step)
            __builtin_prefetch(work->input[i] + at, 0, 2);
}

/* Hashing in pieces has its price, which only what does not fit in the cache repays. */
static bool goes_in_pages(const struct work *work)
{
    return work->outputs && work->block_size % PAGE_BYTES == 0 &&
           work_input_bytes(work) > CACHE_BYTES;
}

/* Columns lie whole blocks apart, so in contiguous memory their pieces all want the same sets of
 * the cache, and too many push each other out before they are used. Copies side by side do not. */
static bool is_gathered(const struct work *work)
{
    return goes_in_pages(work) && work_columns(work) > CACHE_WAYS;
}

/* Cores and devices share the way to memory. Outputs that no cache would keep go straight there. */
static bool is_streamed(const struct work *work)
{
    for (unsigned o = 0; o < work->outputs; o++)
        if ((uintptr_t)work->output[o] % STREAM_UNIT)
            return false;
    return goes_in_pages(work) && work_input_bytes(work) > FLOOD_BYTES;
}

void cpu_work_rows(const struct work *work, unsigned first, unsigned count)
{
    struct pass pass = {.work = work, .piece = goes_in_pages(work) ? PAGE_BYTES : work->block_size};
    size_t states = pass.piece < work->block_size ? work_columns(work) : 0;

    if (work->outputs) {
        pass.tables = tables_of_work(work);
        if (work->sums_only || is_streamed(work))
            pass.scratch =
                must(aligned_alloc(LINE_BYTES, (pass.piece + LINE_BYTES) * work->outputs));
    }
    if (is_gathered(work))
        pass.copies = must(aligned_alloc(LINE_BYTES, work->sources * COPY_PITCH));
    for (size_t c = 0; c < states; c++)
        pass.states[c] = must(XXH3_createState());
    for (size_t done = 0; done < count * work->block_size; done += pass.piece)
        do_piece(&pass, first * work->block_size + done);
    stream_finish();
    for (size_t c = 0; c < states; c++)
        XXH3_freeState(pass.states[c]);
    free(pass.copies);
    free(pass.scratch);
}

void cpu_work(struct work *work)
{
    if (work_input_bytes(work) <= CACHE_BYTES / 2) {
        prefetch(work, PAGE_BYTES);
        prefetch(work, LINE_BYTES);
    }
    cpu_work_rows(work, 0, work->rows);
    work->result = 0;
}
