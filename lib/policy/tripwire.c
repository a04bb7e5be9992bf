#include "policy/tripwire.h"

#include "membership/member.h"
#include "policy/policy.h"
#include "records/marks.h"
#include "records/records.h"

#include <xxhash.h>

#define READ_BYTES MAX_BLOCK_SIZE

/* Blocks that the records already mark are not news, and unreadable ones are a scrub's to find. */
static bool rows_differ(struct array *array, const struct member *member, uint64_t first,
                        uint64_t count)
{
    size_t size = array->label->block_size;
    uint8_t *bytes = arena_take_surely(array->env->metadata, count * size);
    int result = disk_read(member->disk, bytes, first * size, count * size);
    bool differ = false;

    for (uint64_t i = 0; !result && i < count; i++) {
        const struct block_record *own = &record_of(array, first + i)[member->index];
        uint64_t used = member_bytes(array, member, first + i);

        memset(bytes + i * size + used, 0, size - used);
        differ |=
            own->state == BLOCK_GOOD &&
            !block_is_left_out(array, record_of(array, first + i), first + i, member->index) &&
            XXH3_64bits(bytes + i * size, size) != own->sum;
    }
    arena_give(array->env->metadata, bytes, count * size);
    return differ;
}

static bool ends_differ(struct array *array, const struct member *member)
{
    uint64_t size = array->label->block_size;
    struct partitions *partitions = NEW(struct partitions, 1);
    struct record_hold window = {0};
    struct ranges rows = {0};
    bool differ = false;

    partitions_read(partitions, array, member);
    partitions_list_traces(partitions, array, member, &rows);
    free(partitions);
    for (unsigned n = 0; n < rows.count; n++) {
        uint64_t end = MIN(rows.items[n].end, array->label->recorded_rows);

        for (uint64_t row = rows.items[n].start, count; row < end && !differ; row += count) {
            count = MIN(end - row, READ_BYTES / size);
            if (member->disk->dead || records_hold_zone(&window, array, row, row + count))
                break;
            count = MIN(count, window.end - row);
            differ = rows_differ(array, member, row, count);
        }
    }
    records_release(&window);
    ranges_clear(&rows);
    return differ;
}

static bool needs_comparing(const struct array *array, const struct member *member)
{
    return member->state == MEMBER_OK && !member->disk->info.can.keep_mtime &&
           !array->label->live && evidence_of(array, member)->trust == TRUST_UNKNOWN &&
           !evidence_of(array, member)->mounted[0];
}

static void check_member(void *arg, unsigned column)
{
    struct array *array = arg;
    const struct member *member = &array->members[column];
    struct memo *memo = &array->policy->memos[column];

    if (!needs_comparing(array, member))
        return;
    /* A job may have changed the checksums. */
    if (!memo->ends_compared || array->policy->in_job)
        memo->ends_differ = ends_differ(array, member);
    memo->ends_compared = !array->view->suspended && !member->disk->dead;
    evidence_of(array, member)->ends_differ = memo->ends_differ;
}

void tripwire_check(struct array *array)
{
    if (array->first_metadev)
        parallel(array->loop, array->first_metadev, check_member, array);
}

void tripwire_recall(struct array *array)
{
    FOR_EACH_BARE_DATA (array, member)
        evidence_of(array, member)->ends_differ =
            needs_comparing(array, member) && array->policy->memos[member->index].ends_differ;
}
