#include "ends/slots.h"

#include "membership/member.h"
#include "membership/room.h"

#define SCAN_BYTES MAX_BLOCK_SIZE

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

struct slot_sums slots_read(struct array *array, struct disk *metadev, struct area area,
                            struct area except)
{
    size_t size = array->label->block_size, count = area_bytes(area) / size;
    struct slot_sums slots = {area, count, NEW(uint64_t, count)};
    bool answers = true;

    for (size_t n = 0; n < count; n++)
        slots.sums[n] = array->zero_sum;
    for (uint64_t first = area.start, length; answers && first < area.end; first += length) {
        length = MIN(area.end - first, SCAN_BYTES);
        if (area_holds(except, first) && area_holds(except, first + length - 1))
            continue;

        uint8_t *bytes = arena_take_surely(array->env->metadata, length);
        uint64_t *sum = &slots.sums[(first - area.start) / size];
        bool whole = !disk_read(metadev, bytes, first, length);

        if (whole)
            hash_slots(array, bytes, length, sum);
        for (uint64_t at = 0; at < length; at += size, sum++)
            if (area_holds(except, first + at))
                *sum = array->zero_sum;
            else if (!whole && disk_read(metadev, bytes + at, first + at, size))
                *sum = SLOT_UNREADABLE;
            else if (!whole)
                hash_slots(array, bytes + at, size, sum);
        arena_give(array->env->metadata, bytes, length);
        answers = whole || disk_answers(array, metadev);
    }
    return slots;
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
