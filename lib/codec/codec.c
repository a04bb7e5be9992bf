/* The public calls: each checks its arguments, and has the CPU do what the device did not. */
#include "gpuraid.h"

#include "codec/stager.h"
#include "runtime/util.h"

#include <errno.h>
#include <isa-l/erasure_code.h>

#define PIECE_BYTES (64 * KIB) /* keeps a piece in the cache, and its length within ISA-L's int */

_Static_assert(GPURAID_MAX_DATA == MAX_DATA && GPURAID_MAX_PARITY == MAX_PARITY, "one limit");

struct gpuraid {
    unsigned k, m;
    struct stager *stager; /* NULL on the CPU */
    uint8_t encode[MAX_PARITY * MAX_DATA];
    uint8_t tables[TABLE_BYTES * MAX_PARITY * MAX_DATA];
};

int gpuraid_open(struct gpuraid **codec, unsigned k, unsigned m, const char *engine)
{
    struct stager *stager = NULL;

    if (!codec || !engine || !matrix_size_valid(k, m))
        return -EINVAL;
    if (strcmp(engine, "auto") == 0) {
        stager_open(&stager, "gpu");
    } else if (strcmp(engine, "cpu") != 0) {
        int result = stager_open(&stager, engine);

        if (result < 0)
            return result;
    }
    *codec = NEW(struct gpuraid, 1);
    (*codec)->k = k;
    (*codec)->m = m;
    (*codec)->stager = stager;
    matrix_encode(k, m, (*codec)->encode);
    return 0;
}

void gpuraid_close(struct gpuraid *codec)
{
    if (codec && codec->stager)
        stager_close(codec->stager);
    free(codec);
}

const char *gpuraid_engine(const struct gpuraid *codec)
{
    if (!codec)
        return NULL;

    const char *name = codec->stager ? stager_name(codec->stager) : NULL;

    return name ? name : "cpu";
}

const char *gpuraid_fault(const struct gpuraid *codec)
{
    return codec && codec->stager ? stager_why_dropped(codec->stager) : NULL;
}

static bool all_given(const void *const *buffers, unsigned count)
{
    for (unsigned i = 0; buffers && i < count; i++)
        if (!buffers[i])
            return false;
    return buffers != NULL;
}

static void multiply(struct gpuraid *codec, struct work *work, size_t bytes)
{
    size_t done = codec->stager ? stager_multiply(codec->stager, work, bytes) : 0;
    uint8_t *input[MAX_DATA], *output[MAX_PARITY];

    ec_init_tables((int)work->sources, (int)work->outputs, work->matrix, codec->tables);
    for (; done < bytes; done += PIECE_BYTES) {
        for (unsigned s = 0; s < work->sources; s++)
            input[s] = (uint8_t *)work->input[s] + done;
        for (unsigned o = 0; o < work->outputs; o++)
            output[o] = work->output[o] + done;
        ec_encode_data((int)MIN(bytes - done, PIECE_BYTES), (int)work->sources, (int)work->outputs,
                       codec->tables, input, output);
    }
}

int gpuraid_encode(struct gpuraid *codec, const void *const *data, void *const *parity,
                   size_t bytes)
{
    if (!codec || !all_given(data, codec->k) || !all_given((const void *const *)parity, codec->m))
        return -EINVAL;

    struct work work = {.inputs = codec->k, .sources = codec->k, .outputs = codec->m};

    for (unsigned c = 0; c < codec->k; c++)
        work.input[c] = data[c];
    for (unsigned r = 0; r < codec->m; r++)
        work.output[r] = parity[r];
    memcpy(work.matrix, codec->encode, sizeof work.matrix);
    multiply(codec, &work, bytes);
    return 0;
}

int gpuraid_decode(struct gpuraid *codec, void *const *columns, const unsigned *lost,
                   unsigned count, size_t bytes)
{
    uint8_t sources[MAX_DATA], targets[MAX_PARITY];
    bool is_lost[MAX_COLUMNS] = {false};
    struct work work = {0};

    if (!codec || !columns || (count && !lost))
        return -EINVAL;
    if (count > codec->m)
        return -ERANGE;
    for (unsigned i = 0; i < count; i++) {
        if (lost[i] >= codec->k + codec->m || is_lost[lost[i]])
            return -EINVAL;
        is_lost[lost[i]] = true;
    }
    for (unsigned c = 0; c < codec->k + codec->m; c++) {
        if (!is_lost[c] && !columns[c])
            return -EINVAL;
        if (is_lost[c] && columns[c]) {
            targets[work.outputs] = c;
            work.output[work.outputs++] = columns[c];
        } else if (!is_lost[c] && work.sources < codec->k) {
            sources[work.sources] = c;
            work.input[work.sources++] = columns[c];
        }
    }
    work.inputs = work.sources;
    matrix_decode(codec->k, sources, targets, work.outputs, work.matrix);
    if (work.outputs)
        multiply(codec, &work, bytes);
    return 0;
}

/* The code is linear: parity r gains A[r][column] times each of the old and the new bytes. To a
 * device that is one product, whose sources are those two and then the old parity. */
static size_t update_on_device(const struct gpuraid *codec, const uint8_t *factors,
                               const void *before, const void *after, void *const *parity,
                               size_t bytes)
{
    unsigned sources = 2 + codec->m;
    struct work work = {
        .inputs = sources,
        .sources = sources,
        .outputs = codec->m,
        .input = {before, after},
    };

    for (size_t r = 0; r < codec->m; r++) {
        uint8_t *row = work.matrix + r * sources;

        work.input[2 + r] = work.output[r] = parity[r];
        row[0] = row[1] = factors[r];
        row[2 + r] = 1;
    }
    return stager_multiply(codec->stager, &work, bytes);
}

int gpuraid_update(struct gpuraid *codec, unsigned column, const void *before, const void *after,
                   void *const *parity, size_t bytes)
{
    uint8_t factors[MAX_PARITY], *output[MAX_PARITY];
    size_t done = 0;

    if (!codec || column >= codec->k || !before || !after ||
        !all_given((const void *const *)parity, codec->m))
        return -EINVAL;
    for (unsigned r = 0; r < codec->m; r++)
        factors[r] = codec->encode[r * codec->k + column];
    if (codec->stager)
        done = update_on_device(codec, factors, before, after, parity, bytes);
    ec_init_tables(1, (int)codec->m, factors, codec->tables);
    for (; done < bytes; done += PIECE_BYTES) {
        int piece = (int)MIN(bytes - done, PIECE_BYTES), m = (int)codec->m;

        for (unsigned r = 0; r < codec->m; r++)
            output[r] = (uint8_t *)parity[r] + done;
        ec_encode_data_update(piece, 1, m, 0, codec->tables, (uint8_t *)before + done, output);
        ec_encode_data_update(piece, 1, m, 0, codec->tables, (uint8_t *)after + done, output);
    }
    return 0;
}

int gpuraid_checksum(struct gpuraid *codec, const void *blocks, size_t block_size, size_t count,
                     uint64_t *sums)
{
    struct work work = {.inputs = 1, .block_size = block_size};
    size_t done = 0;

    if (!codec || !blocks || !sums || !work_block_size_valid(block_size) ||
        count > SIZE_MAX / block_size)
        return -EINVAL;
    if (codec->stager)
        done = stager_checksum(codec->stager, blocks, block_size, count, sums);
    for (; done < count; done += work.rows) {
        work.rows = MIN(count - done, UINT16_MAX);
        work.input[0] = (const uint8_t *)blocks + done * block_size;
        work.sums = sums + done;
        cpu_work(&work);
    }
    return 0;
}
