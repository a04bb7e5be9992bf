#include "membership/label_check.h"

#include "layout/geometry.h"
#include "membership/find.h"
#include "membership/health.h"

#include <xxhash.h>

uint64_t label_page_sum(const uint8_t *page)
{
    return XXH3_64bits(page, PAGE_BYTES) | 1;
}

static bool starts_with_zeros(struct array *array, struct disk *disk)
{
    uint8_t *page = arena_take_surely(array->env->metadata, PAGE_BYTES);
    bool zeros = !disk_read(disk, page, 0, PAGE_BYTES) && !memcmp(page, array->zeros, PAGE_BYTES);

    arena_give(array->env->metadata, page, PAGE_BYTES);
    return zeros;
}

/* Of a filesystem, a partition table or the like. */
static bool has_signature(struct disk *disk)
{
    struct disk_probe probe;

    return !disk_probe(disk, &probe) && probe.signature[0];
}

/* Of a metadata device that has lost both copies, or is too short. */
static bool holds_nothing_foreign(struct array *array, const struct member *member)
{
    struct labels labels = {0};

    if (labels_read(array->env, member->metadev, &labels))
        return false;
    if (!labels.newest)
        return starts_with_zeros(array, member->metadev) && !has_signature(member->metadev);

    bool own = same_array(labels.newest, array->label) &&
               (labels.newest->self == member->index || labels.newest->self == SELF_SPARE);

    free(labels.newest);
    return own;
}

struct copy_faults {
    int errors[2];
    unsigned wrong;
};

static void read_first_pages(struct array *array, struct copy_faults *copies)
{
    size_t size = 2 * (size_t)array->columns * PAGE_BYTES;
    uint8_t *pages = arena_take_surely(array->env->metadata, size);
    struct group group = {.io = &array->env->io};
    bool asked[MAX_COLUMNS] = {0};

    FOR_EACH_METADEV (array, member) {
        unsigned c = member->index;

        asked[c] = member->active && member->label_sum;
        for (unsigned copy = 0; asked[c] && copy < 2; copy++)
            group_read(&group, member->metadev, pages + (2 * c + copy) * PAGE_BYTES,
                       geometry_label_offset(copy, member->metadev->info.stamp.size), PAGE_BYTES,
                       &copies[c].errors[copy]);
    }
    group_wait(&group);
    FOR_EACH_METADEV (array, member)
        for (unsigned c = member->index, copy = 0; asked[c] && copy < 2; copy++)
            copies[c].wrong +=
                !copies[c].errors[copy] &&
                label_page_sum(pages + (2 * c + copy) * PAGE_BYTES) != member->label_sum;
    arena_give(array->env->metadata, pages, size);
}

/* A metadata device that gives only errors is found out by the write that follows. */
void labels_check(struct array *array, enum label_loss *losses)
{
    struct copy_faults *copies = NEW(struct copy_faults, array->columns);

    read_first_pages(array, copies);
    FOR_EACH_METADEV (array, member) {
        const struct copy_faults *own = &copies[member->index];

        if (!member->active || member->metadev->dead)
            continue;
        if (own->wrong == 2)
            losses[member->index] =
                holds_nothing_foreign(array, member) ? LOSS_EMPTIED : LOSS_OVERWRITTEN;
        else if (own->wrong)
            losses[member->index] =
                has_signature(member->metadev) ? LOSS_OVERWRITTEN : LOSS_ONE_COPY;
        else if (!own->errors[0] != !own->errors[1])
            member_note_read_error(array, member);
    }
    free(copies);
}

void label_put_back(struct array *array, const struct member *member)
{
    struct disk *metadev = member->metadev;
    struct disk_info now;

    if (!metadev->open || !metadev->writable || disk_look(metadev, &now) ||
        !same_disk(&now, &metadev->info) || !holds_nothing_foreign(array, member))
        return;
    if (now.stamp.size < metadev->info.stamp.size &&
        (!now.can.resize || disk_truncate(metadev, metadev->info.stamp.size)))
        return;
    labels_write_first(array, metadev, member->index);
}
