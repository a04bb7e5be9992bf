#include "ends/slots.h"

#include "membership/member.h"
#include "membership/room.h"

#define SCAN_BYTES MAX_BLOCK_SIZE
#define MOST_READERS 4 /* of one metadata device */

struct reading {
    struct array *array;
    struct disk *metadev;
    struct area except;
    struct slot_sums slots;
    uint64_t next; /* the first byte that no reader has taken */
};

/* On the workers, so that the metadata devices are scanned side by side. */
static void hash_slots(struct array *array, const uint8_t *bytes, uint64_t length, uint64_t *sums)
{
    size_t size = array->label->block_size;
    struct work work;

    work_begin(&work, size, (unsigned)(length / size), false);
    work.input[work.inputs++] = bytes;
    work.sums = sums;
    compute_run_on_cpu(array->env->compute, &work);
}

/* Returns false if the disk has stopped answering. */
static bool read_piece(const struct reading *reading, uint64_t first, uint64_t length)
{
    struct array *array = reading->array;
    size_t size = array->label->block_size;
    uint64_t *sum = &reading->slots.sums[(first - reading->slots.area.start) / size];
    uint8_t *bytes = arena_take_surely(array->env->metadata, length);
    bool whole = !disk_read(reading->metadev, bytes, first, length);

    if (whole)
        hash_slots(array, bytes, length, sum);
    for (uint64_t at = 0; at < length; at += size, sum++)
        if (area_holds(reading->except, first + at))
            *sum = array->zero_sum;
        else if (!whole && disk_read(reading->metadev, bytes + at, first + at, size))
            *sum = SLOT_UNREADABLE;
        else if (!whole)
            hash_slots(array, bytes + at, size, sum);
    arena_give(array->env->metadata, bytes, length);
    return whole || disk_answers(array, reading->metadev);
}

static void read_pieces(void *arg, unsigned reader)
{
    struct reading *reading = arg;
    uint64_t end = reading->slots.area.end;

    (void)reader;
    while (reading->next < end) {
        uint64_t first = reading->next, length = MIN(end - first, SCAN_BYTES);

        reading->next += length;
        if (!(area_holds(reading->except, first) &&
              area_holds(reading->except, first + length - 1)) &&
            !read_piece(reading, first, length))
            reading->next = end;
    }
}

struct slot_sums slots_read(struct array *array, struct disk *metadev, struct area area,
                            struct area except)
{
    size_t count = area_bytes(area) / array->label->block_size;
    struct reading reading = {
        array, metadev, except, {area, count, NEW(uint64_t, count)}, area.start};
    /* All the metadata devices may be read at once, and may hang, and volumes need the arena too.
     */
    size_t readers = arena_bytes(array->env->metadata) / 2 / array->m / SCAN_BYTES;

    for (size_t n = 0; n < count; n++)
        reading.slots.sums[n] = array->zero_sum;
    parallel(array->loop, (unsigned)MIN(MAX(readers, 1), MOST_READERS), read_pieces, &reading);
    return reading.slots;
}

/* A stale metadata device will do, since every copy is checked. */
static void survey_metadev(void *arg, unsigned parity)
{
    struct survey *survey = arg;
    struct array *array = survey->array;
    const struct member *member = &array->members[array->k + parity];

    if (member->labelled && member->metadev->open)
        survey->of_parity[parity] =
            slots_read(array, member->metadev, copies_area_of(array, member), (struct area){0});
}

void survey_take(struct survey *survey)
{
    parallel(survey->array->loop, survey->array->m, survey_metadev, survey);
}

void survey_free(struct survey *survey)
{
    for (unsigned parity = 0; parity < MAX_PARITY; parity++)
        free(survey->of_parity[parity].sums);
}
