#include "membership/blank.h"

#include "layout/geometry.h"

#define CHUNK_BYTES (256 * KIB)
#define END_CHUNKS 5 /* the last is partial, and five still cover a MiB */
#define MIDDLE_CHUNKS 54
#define STEP_READ_BYTES (128 * MIB)
#define SAMPLES (2 * END_CHUNKS + MIDDLE_CHUNKS)

/* The offset of sample `i`; past the last, `size` or more. A small disk is sampled whole. */
static uint64_t sample_offset(uint64_t size, unsigned i)
{
    uint64_t chunks = divide_up(size, CHUNK_BYTES);

    if (chunks <= SAMPLES || i < END_CHUNKS)
        return i * CHUNK_BYTES;
    if (i >= SAMPLES - END_CHUNKS)
        return (chunks + i - SAMPLES) * CHUNK_BYTES;
    return (END_CHUNKS + (chunks - END_CHUNKS - END_CHUNKS) * (i - END_CHUNKS) / MIDDLE_CHUNKS) *
           CHUNK_BYTES;
}

const char *blank_words(const struct disk *disk)
{
    return divide_up(disk->info.stamp.size, CHUNK_BYTES) <= SAMPLES
               ? "is blank"
               : "is blank where it was sampled";
}

static void zero_overlap(uint8_t *chunk, uint64_t offset, uint64_t start, uint64_t end)
{
    start = MAX(start, offset);
    end = MIN(end, offset + CHUNK_BYTES);
    if (start < end)
        memset(chunk + (start - offset), 0, end - start);
}

int disk_is_blank_but_for_labels(struct array_env *env, struct disk *disk, size_t label_bytes)
{
    uint64_t size = disk->info.stamp.size;
    uint8_t *chunk = arena_take_surely(env->metadata, CHUNK_BYTES);
    int blank = 1;

    for (unsigned i = 0; blank == 1 && sample_offset(size, i) < size; i++) {
        int result = disk_read(disk, chunk, sample_offset(size, i), CHUNK_BYTES);

        for (unsigned copy = 0; !result && copy < 2; copy++)
            zero_overlap(chunk, sample_offset(size, i), geometry_label_offset(copy, size),
                         geometry_label_offset(copy, size) + label_bytes);
        blank = result ? result : is_all_zeros(chunk, CHUNK_BYTES);
    }
    arena_give(env->metadata, chunk, CHUNK_BYTES);
    return blank;
}

int disk_is_blank(struct array_env *env, struct disk *disk)
{
    return disk_is_blank_but_for_labels(env, disk, 0);
}

int disk_scan_zeros(struct array_env *env, struct disk *disk, struct zeros_scan *scan)
{
    uint64_t start = scan->offset, first = round_down(start, CHUNK_BYTES);
    uint64_t most = scan->read_bytes + STEP_READ_BYTES;
    unsigned count = MIN(divide_up(disk->info.stamp.size - first, CHUNK_BYTES), MAX_HOLE_BLOCKS);
    struct disk_holes holes = {.block_size = CHUNK_BYTES};
    uint8_t *chunk = arena_take_surely(env->metadata, CHUNK_BYTES);
    int zeros = 1;

    if (disk->info.can.resize)
        disk_find_holes(disk, first, count, &holes);
    for (unsigned i = 0; zeros == 1 && i < count && scan->read_bytes < most &&
                         scan->offset < (scan->end ?: UINT64_MAX);
         i++) {
        uint64_t at = first + i * CHUNK_BYTES;

        scan->offset = at + CHUNK_BYTES;
        if (isset(holes.bits, i))
            continue;
        scan->read_bytes += CHUNK_BYTES;
        zeros = disk_read(disk, chunk, at, CHUNK_BYTES);
        if (zeros)
            break;
        zero_overlap(chunk, at, 0, start);
        if (scan->end)
            zero_overlap(chunk, at, scan->end, UINT64_MAX);
        zeros = is_all_zeros(chunk, CHUNK_BYTES);
    }
    arena_give(env->metadata, chunk, CHUNK_BYTES);
    return zeros;
}

int disk_make_blank(struct array_env *env, struct disk *disk)
{
    uint64_t size = disk->info.stamp.size;
    uint8_t *chunk = arena_take_surely(env->metadata, CHUNK_BYTES);
    int result = 0;

    memset(chunk, 0, CHUNK_BYTES);
    for (unsigned i = 0; !result && sample_offset(size, i) < size; i++) {
        uint64_t offset = sample_offset(size, i);

        result = disk_write(disk, chunk, offset, MIN(CHUNK_BYTES, size - offset));
    }
    arena_give(env->metadata, chunk, CHUNK_BYTES);
    return result ? result : disk_flush(disk);
}
