#include "membership/labels.h"

#include "layout/geometry.h"
#include "layout/label_decode.h"
#include "membership/access.h"
#include "membership/health.h"
#include "membership/label_check.h"
#include "membership/private.h"

#include <errno.h>

#define BUFFER_BYTES (2 * MIB)

static int read_copy(struct array_env *env, struct disk *disk, uint64_t offset,
                     enum label_verdict *verdict, struct label **label)
{
    uint8_t *bytes = arena_take_surely(env->metadata, LABEL_AREA_BYTES);
    int result = disk_read(disk, bytes, offset, PAGE_BYTES);
    size_t span = result ? 0 : label_span(bytes);

    if (span > PAGE_BYTES)
        result = disk_read(disk, bytes, offset, span);
    *verdict = result ? LABEL_DAMAGED : label_decode(bytes, span, label);
    arena_give(env->metadata, bytes, LABEL_AREA_BYTES);
    return result;
}

/* Whether the disk has been enlarged since `first` was written, and has the second copy at its old
 * end. */
static bool is_outgrown(struct array_env *env, struct disk *disk, const struct label *first)
{
    uint64_t noted = placement_noted_size(first), offset = geometry_label_offset(1, noted);
    enum label_verdict verdict;
    struct label *second = NULL;

    if (noted < 2 * LABEL_AREA_BYTES || offset >= geometry_label_offset(1, disk->info.stamp.size))
        return false;
    read_copy(env, disk, offset, &verdict, &second);

    bool outgrown = second && same_array(second, first) && second->self == first->self;

    free(second);
    return outgrown;
}

int labels_read(struct array_env *env, struct disk *disk, struct labels *labels)
{
    struct label *copy[2] = {0};
    uint64_t size = disk->info.stamp.size;
    int first = read_copy(env, disk, geometry_label_offset(0, size), &labels->verdict[0], &copy[0]);
    int second =
        read_copy(env, disk, geometry_label_offset(1, size), &labels->verdict[1], &copy[1]);

    labels->outgrown = copy[0] && !copy[1] && !second && is_outgrown(env, disk, copy[0]);
    labels->placement = PLACEMENT_HERE;
    if (!copy[0] && copy[1]) {
        labels->placement = placement_judge(env, disk, copy[1]);
        labels->end_self = copy[1]->self;
        memcpy(labels->end_uuid, copy[1]->uuid, UUID_BYTES);
    }
    /* A member that is copied to a larger disk leaves that disk's old label at the end. One that
     * was cut off in a change of shape has a label of each shape. */
    if (copy[0] && copy[1] &&
        (memcmp(copy[0]->uuid, copy[1]->uuid, UUID_BYTES) != 0 ||
         label_self_in(copy[0], copy[1]->k, copy[1]->m) != copy[1]->self)) {
        labels->verdict[1] = LABEL_DAMAGED;
        labels->older = 1;
    } else {
        labels->older = copy[0] && !(copy[1] && label_newer(copy[1], copy[0]));
    }
    labels->newest = copy[!labels->older];
    free(copy[labels->older]);
    if (disk->dead || labels_too_new(labels) || labels->placement != PLACEMENT_HERE) {
        free(labels->newest);
        labels->newest = NULL;
    }
    if (disk->dead)
        return -ETIMEDOUT;
    return first && second ? first : 0;
}

/* Some metadata devices' labels, on their way. */
struct label_writes {
    struct array *array;
    struct faults *faults;
    unsigned from, to;
    size_t room;
    uint8_t *bytes; /* for each metadata device, its label and then a page to read into */
    uint64_t expected[MAX_COLUMNS]; /* of the copy that is not being written, or 0 */
};

static uint8_t *label_bytes(const struct label_writes *writes, unsigned column)
{
    return writes->bytes + (column - writes->from) * (writes->room + PAGE_BYTES);
}

static uint64_t copy_offset(const struct member *member, unsigned step)
{
    return geometry_label_offset(member->older_label ^ step, member->metadev->info.stamp.size);
}

/* A metadata device may be emptied after labels_check() has looked, and rewriting both copies would
 * then hide that. So the other copy is read while this one is flushed. */
static void write_copy(struct label_writes *writes, unsigned step)
{
    struct array *array = writes->array;
    struct group group = {.io = &array->env->io};
    int *results = writes->faults->metadev, unread[MAX_COLUMNS] = {0};
    bool written[MAX_COLUMNS] = {0};

    FOR_COLUMNS (array, member, writes->from, writes->to)
        if ((written[member->index] = member->active && !results[member->index]))
            group_write(&group, member->metadev, label_bytes(writes, member->index),
                        copy_offset(member, step), writes->room, &results[member->index]);
    group_wait(&group);
    FOR_COLUMNS (array, member, writes->from, writes->to) {
        unsigned c = member->index;

        written[c] &= member->active;
        if (written[c])
            group_flush(&group, member->metadev, &results[c]);
        if (written[c] && writes->expected[c])
            group_read(&group, member->metadev, label_bytes(writes, c) + writes->room,
                       copy_offset(member, !step), PAGE_BYTES, &unread[c]);
    }
    group_wait(&group);
    FOR_COLUMNS (array, member, writes->from, writes->to) {
        unsigned c = member->index;
        bool sound = written[c] && !results[c];

        if (sound && writes->expected[c] && !unread[c] &&
            label_page_sum(label_bytes(writes, c) + writes->room) != writes->expected[c])
            member_flag_suspect(array, member, 0);
        /* One that joins between the two steps gets only one copy. */
        writes->expected[c] =
            sound && (!step || writes->expected[c]) ? label_page_sum(label_bytes(writes, c)) : 0;
    }
}

/* One copy at a time, the older first, so that a power cut leaves the newer or the new. */
static void write_some(struct array *array, struct label *label, unsigned from, unsigned to,
                       struct faults *faults)
{
    struct label_writes writes = {array, faults, from, to, label_room(label), NULL, {0}};
    size_t loan = (writes.room + PAGE_BYTES) * (to - from);

    writes.bytes = arena_take_surely(array->env->metadata, loan);
    for (label->self = from; label->self < to; label->self++) {
        label_encode(label, label_bytes(&writes, label->self));
        writes.expected[label->self] = array->members[label->self].label_sum;
    }
    write_copy(&writes, 0);
    write_copy(&writes, 1);
    FOR_COLUMNS (array, member, from, to)
        own_member(array, member)->label_sum = member->active ? writes.expected[member->index] : 0;
    arena_give(array->env->metadata, writes.bytes, loan);
}

void labels_write_all(struct array *array, struct faults *faults)
{
    own_label(array)->sequence++;
    mirrors_note(array);
    FOR_EACH_MEMBER (array, member)
        if (is_bare_data(array, member) ? entry_of(array, member)->state == ENTRY_OK
                                        : member->active)
            own_entry(array, member)->generation = array->label->generation;
    FOR_EACH_METADEV (array, member)
        if (member->active)
            placement_note(own_label(array), member->index, member->metadev);

    struct label *label = label_copy(array->label);
    unsigned at_once = (unsigned)(BUFFER_BYTES / (label_room(label) + PAGE_BYTES));

    for (unsigned from = array->first_metadev; from < array->columns; from += at_once)
        write_some(array, label, from, MIN(from + at_once, array->columns), faults);
    free(label);
}

/* Frees `label`. */
static int write_first(struct array *array, struct label *label, struct disk *disk, unsigned self)
{
    size_t room = label_room(label);
    uint8_t *bytes = arena_take_surely(array->env->metadata, room);
    int result = 0;

    label->self = self;
    placement_note(label, self, disk);
    label_encode(label, bytes);
    for (unsigned copy = 0; !result && copy < 2; copy++)
        result = disk_write(disk, bytes, geometry_label_offset(copy, disk->info.stamp.size), room);
    arena_give(array->env->metadata, bytes, room);
    free(label);
    return result ? result : disk_flush(disk);
}

int labels_write_first(struct array *array, struct disk *disk, unsigned self)
{
    return write_first(array, label_copy(array->label), disk, self);
}

int labels_write_spare(struct array *array, struct disk *disk, bool sampled)
{
    struct label *label = label_copy(array->label);

    label->entries[0].flags =
        (label->entries[0].flags & ~ENTRY_SAMPLED) | (sampled ? ENTRY_SAMPLED : 0);
    return write_first(array, label, disk, SELF_SPARE);
}

/* The older copy first, so that a power cut leaves the newer or the new. */
static int write_both(struct array *array, struct label *label, const struct member *member)
{
    size_t room = label_room(label);
    uint8_t *bytes = arena_take_surely(array->env->metadata, room);
    int result = 0;

    label_encode(label, bytes);
    for (unsigned step = 0; !result && step < 2; step++)
        result = disk_write(member->metadev, bytes, copy_offset(member, step), room)
                     ?: disk_flush(member->metadev);
    arena_give(array->env->metadata, bytes, room);
    return result;
}

int labels_write_ahead(struct array *array, const struct label *next, struct disk *disk,
                       unsigned self)
{
    struct label *label = label_copy(next);

    label->sequence = 0;
    return write_first(array, label, disk, self);
}

int labels_switch(struct array *array, struct label *next)
{
    unsigned taken = 0, missed = 0;

    assert(!array->view->online && !array->view->suspended && !array->membership->tokens_owed);
    next->sequence = array->label->sequence + 1;
    own_view(array)->writing = false;
    FOR_EACH_METADEV (array, member) {
        next->self = member->index - array->first_metadev + label_first_metadev(next);
        if (next->self >= next->k + next->m)
            continue;
        if (member->active && !write_both(array, next, member))
            taken++;
        else
            missed++;
    }
    array_halt(array, OUTCOME_FAILED, "array %s is changing its shape", array->spec.name);
    return taken ? (int)missed : -EIO;
}

int labels_erase(struct array *array, struct disk *disk)
{
    uint8_t *page = memset(arena_take_surely(array->env->metadata, PAGE_BYTES), 0, PAGE_BYTES);
    int result = 0;

    for (unsigned copy = 0; !result && copy < 2; copy++)
        result =
            disk_write(disk, page, geometry_label_offset(copy, disk->info.stamp.size), PAGE_BYTES);
    arena_give(array->env->metadata, page, PAGE_BYTES);
    return result ?: disk_flush(disk);
}

void faults_flush(struct array *array, struct faults *faults)
{
    struct group group = {.io = &array->env->io};

    FOR_EACH_MEMBER (array, member) {
        if (member->active && !array->view->read_only)
            group_flush(&group, member->metadev, &faults->metadev[member->index]);
        if (member->disk != member->metadev && member_may_write(array, member) &&
            (!is_bare_data(array, member) ||
             (array->view->online && !disk_is_flushed(member->disk))))
            group_flush(&group, member->disk, &faults->blocks[member->index]);
    }
    group_wait(&group);
}

void faults_flush_metadevs(struct array *array, struct faults *faults)
{
    struct group group = {.io = &array->env->io};

    FOR_EACH_METADEV (array, member)
        if (member->active)
            group_flush(&group, member->metadev, &faults->metadev[member->index]);
    group_wait(&group);
}
