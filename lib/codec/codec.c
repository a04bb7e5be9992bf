/* The public calls: each checks its arguments, and says what is to be computed as a `struct call`.
 */
#include "gpuraid.h"

#include "codec/dispatch.h"

#include <errno.h>

_Static_assert(GPURAID_MAX_DATA == MAX_DATA && GPURAID_MAX_PARITY == MAX_PARITY, "one limit");

struct gpuraid {
    unsigned k, m;
    uint8_t encode[MAX_PARITY * MAX_DATA];
    struct dispatch dispatch;
};

int gpuraid_open(struct gpuraid **codec, unsigned k, unsigned m, const char *engine)
{
    if (!codec || !engine || !matrix_size_valid(k, m))
        return -EINVAL;

    struct gpuraid *opened = NEW(struct gpuraid, 1);
    int result = dispatch_open(&opened->dispatch, engine);

    if (result < 0) {
        free(opened);
        return result;
    }
    opened->k = k;
    opened->m = m;
    matrix_encode(k, m, opened->encode);
    *codec = opened;
    return 0;
}

void gpuraid_close(struct gpuraid *codec)
{
    if (codec)
        dispatch_close(&codec->dispatch);
    free(codec);
}

const char *gpuraid_engine(const struct gpuraid *codec)
{
    if (!codec)
        return NULL;

    const struct feeder *feeder = codec->dispatch.feeder;

    return feeder && !feeder_why_dropped(feeder) ? feeder_name(feeder) : "cpu";
}

const char *gpuraid_fault(const struct gpuraid *codec)
{
    return codec && codec->dispatch.feeder ? feeder_why_dropped(codec->dispatch.feeder) : NULL;
}

int gpuraid_set_timeout(struct gpuraid *codec, unsigned milliseconds)
{
    if (!codec || !milliseconds)
        return -EINVAL;
    if (codec->dispatch.feeder)
        feeder_set_timeout(codec->dispatch.feeder, (int64_t)milliseconds * MILLISECOND);
    return 0;
}

int gpuraid_alloc(struct gpuraid *codec, void **buffer, size_t bytes)
{
    if (!codec || !buffer || !bytes)
        return -EINVAL;

    void *memory = buffers_add(&codec->dispatch.buffers, bytes);

    if (!memory)
        return -ENOMEM;
    *buffer = memory;
    return 0;
}

int gpuraid_free(struct gpuraid *codec, void *buffer)
{
    if (!codec || (buffer && !buffers_has(&codec->dispatch.buffers, buffer)))
        return -EINVAL;
    if (buffer) {
        dispatch_wait(&codec->dispatch, codec->dispatch.last_ticket);
        buffers_remove(&codec->dispatch.buffers, buffer);
    }
    return 0;
}

int gpuraid_wait(struct gpuraid *codec, uint64_t ticket)
{
    if (!codec || ticket > codec->dispatch.last_ticket)
        return -EINVAL;
    dispatch_wait(&codec->dispatch, ticket);
    return 0;
}

static bool all_given(const void *const *buffers, unsigned count)
{
    for (unsigned i = 0; buffers && i < count; i++)
        if (!buffers[i])
            return false;
    return buffers != NULL;
}

static int encode(struct gpuraid *codec, const void *const *data, void *const *parity, size_t bytes,
                  uint64_t *ticket)
{
    struct call call;
    struct work *work = &call.work;

    if (!codec || !all_given(data, codec->k) || !all_given((const void *const *)parity, codec->m))
        return -EINVAL;
    call_begin(&call, CALL_PRODUCT, bytes);
    work->inputs = work->sources = codec->k;
    work->outputs = codec->m;
    for (unsigned c = 0; c < codec->k; c++)
        work->input[c] = data[c];
    for (unsigned r = 0; r < codec->m; r++)
        work->output[r] = parity[r];
    memcpy(work->matrix, codec->encode, (size_t)codec->k * codec->m);
    dispatch_call(&codec->dispatch, &call, ticket);
    return 0;
}

int gpuraid_encode(struct gpuraid *codec, const void *const *data, void *const *parity,
                   size_t bytes)
{
    return encode(codec, data, parity, bytes, NULL);
}

int gpuraid_submit_encode(struct gpuraid *codec, const void *const *data, void *const *parity,
                          size_t bytes, uint64_t *ticket)
{
    return ticket ? encode(codec, data, parity, bytes, ticket) : -EINVAL;
}

static int decode(struct gpuraid *codec, void *const *columns, const unsigned *lost, unsigned count,
                  size_t bytes, uint64_t *ticket)
{
    uint8_t sources[MAX_DATA], targets[MAX_PARITY];
    bool is_lost[MAX_COLUMNS] = {false};
    struct call call;
    struct work *work = &call.work;

    if (!codec || !columns || (count && !lost))
        return -EINVAL;
    if (count > codec->m)
        return -ERANGE;
    for (unsigned i = 0; i < count; i++) {
        if (lost[i] >= codec->k + codec->m || is_lost[lost[i]])
            return -EINVAL;
        is_lost[lost[i]] = true;
    }
    call_begin(&call, CALL_PRODUCT, bytes);
    for (unsigned c = 0; c < codec->k + codec->m; c++) {
        if (!is_lost[c] && !columns[c])
            return -EINVAL;
        if (is_lost[c] && columns[c]) {
            targets[work->outputs] = c;
            work->output[work->outputs++] = columns[c];
        } else if (!is_lost[c] && work->sources < codec->k) {
            sources[work->sources] = c;
            work->input[work->sources++] = columns[c];
        }
    }
    work->inputs = work->sources;
    matrix_decode(codec->k, sources, targets, work->outputs, work->matrix);
    if (!work->outputs)
        call.bytes = 0;
    dispatch_call(&codec->dispatch, &call, ticket);
    return 0;
}

int gpuraid_decode(struct gpuraid *codec, void *const *columns, const unsigned *lost,
                   unsigned count, size_t bytes)
{
    return decode(codec, columns, lost, count, bytes, NULL);
}

int gpuraid_submit_decode(struct gpuraid *codec, void *const *columns, const unsigned *lost,
                          unsigned count, size_t bytes, uint64_t *ticket)
{
    return ticket ? decode(codec, columns, lost, count, bytes, ticket) : -EINVAL;
}

/* The code is linear: parity r gains A[r][column] times each of the old and the new bytes. */
int gpuraid_update(struct gpuraid *codec, unsigned column, const void *before, const void *after,
                   void *const *parity, size_t bytes)
{
    struct call call;
    struct work *work = &call.work;

    if (!codec || column >= codec->k || !before || !after ||
        !all_given((const void *const *)parity, codec->m))
        return -EINVAL;
    call_begin(&call, CALL_UPDATE, bytes);
    work->inputs = work->sources = 2 + codec->m;
    work->outputs = codec->m;
    work->input[0] = before;
    work->input[1] = after;
    memset(work->matrix, 0, (size_t)work->sources * work->outputs);
    for (size_t r = 0; r < codec->m; r++) {
        uint8_t *row = work->matrix + r * work->sources;

        work->input[2 + r] = work->output[r] = parity[r];
        row[0] = row[1] = codec->encode[r * codec->k + column];
        row[2 + r] = 1;
    }
    dispatch_call(&codec->dispatch, &call, NULL);
    return 0;
}

static int checksum(struct gpuraid *codec, const void *blocks, size_t block_size, size_t count,
                    uint64_t *sums, uint64_t *ticket)
{
    struct call call;

    if (!codec || !blocks || !sums || !work_block_size_valid(block_size) ||
        count > SIZE_MAX / block_size)
        return -EINVAL;
    call_begin(&call, CALL_CHECKSUM, count * block_size);
    call.work.block_size = block_size;
    call.work.inputs = 1;
    call.work.input[0] = blocks;
    call.work.sums = sums;
    dispatch_call(&codec->dispatch, &call, ticket);
    return 0;
}

int gpuraid_checksum(struct gpuraid *codec, const void *blocks, size_t block_size, size_t count,
                     uint64_t *sums)
{
    return checksum(codec, blocks, block_size, count, sums, NULL);
}

int gpuraid_submit_checksum(struct gpuraid *codec, const void *blocks, size_t block_size,
                            size_t count, uint64_t *sums, uint64_t *ticket)
{
    return ticket ? checksum(codec, blocks, block_size, count, sums, ticket) : -EINVAL;
}
