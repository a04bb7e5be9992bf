#include "array/blank.h"

#include "format/geometry.h"

#define CHUNK_BYTES (256 * KIB)
#define END_CHUNKS 5 /* the last is partial, and five still cover a MiB */
#define MIDDLE_CHUNKS 54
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

static void zero_overlap(uint8_t *chunk, uint64_t offset, uint64_t start, uint64_t end)
{
    start = MAX(start, offset);
    end = MIN(end, offset + CHUNK_BYTES);
    if (start < end)
        memset(chunk + (start - offset), 0, end - start);
}

static bool is_zeros(const uint8_t *chunk)
{
    return !chunk[0] && memcmp(chunk, chunk + 1, CHUNK_BYTES - 1) == 0;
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
        blank = result ? result : is_zeros(chunk);
    }
    arena_give(env->metadata, chunk, CHUNK_BYTES);
    return blank;
}

int disk_is_blank(struct array_env *env, struct disk *disk)
{
    return disk_is_blank_but_for_labels(env, disk, 0);
}

int disk_is_zeros(struct array_env *env, struct disk *disk, uint64_t offset)
{
    unsigned count = divide_up(MIN(disk->info.stamp.size - offset, ZEROS_STEP_BYTES), CHUNK_BYTES);
    struct disk_holes holes = {.block_size = CHUNK_BYTES};
    uint8_t *chunk = arena_take_surely(env->metadata, CHUNK_BYTES);
    int zeros = 1;

    disk_find_holes(disk, offset, count, &holes);
    for (unsigned i = 0; zeros == 1 && i < count; i++)
        if (!isset(holes.bits, i))
            zeros =
                disk_read(disk, chunk, offset + i * CHUNK_BYTES, CHUNK_BYTES) ?: is_zeros(chunk);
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
