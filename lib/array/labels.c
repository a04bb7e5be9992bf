#include "array/labels.h"

#include "array/member.h"
#include "array/status.h"

#include <errno.h>

/* A home one generation behind may only have missed a label write, so it counts as current.
 * Leaving a home behind therefore takes two. */
#define GENERATIONS_PER_ADVANCE 2

static int read_copy(struct array_env *env, struct disk *disk, unsigned copy,
                     enum label_verdict *verdict, struct label **label)
{
    uint64_t offset = geometry_label_offset(copy, disk->info.stamp.size);
    uint8_t *bytes = arena_take_surely(env->metadata, LABEL_AREA_BYTES);
    int result = disk_read(disk, bytes, offset, PAGE_BYTES);
    size_t span = result ? 0 : label_span(bytes);

    if (span > PAGE_BYTES)
        result = disk_read(disk, bytes, offset, span);
    *verdict = result ? LABEL_DAMAGED : label_decode(bytes, span, label);
    arena_give(env->metadata, bytes, LABEL_AREA_BYTES);
    return result;
}

int labels_read(struct array_env *env, struct disk *disk, struct labels *labels)
{
    struct label *copy[2] = {0};
    int first = read_copy(env, disk, 0, &labels->verdict[0], &copy[0]);
    int second = read_copy(env, disk, 1, &labels->verdict[1], &copy[1]);

    if (copy[0] && copy[1] && memcmp(copy[0]->uuid, copy[1]->uuid, UUID_BYTES) != 0) {
        labels->verdict[1] = LABEL_DAMAGED;
        labels->older = 1;
    } else {
        labels->older = copy[0] && !(copy[1] && label_newer(copy[1], copy[0]));
    }
    labels->newest = copy[!labels->older];
    free(copy[labels->older]);
    if (disk->dead || labels->verdict[0] == LABEL_TOO_NEW || labels->verdict[1] == LABEL_TOO_NEW) {
        free(labels->newest);
        labels->newest = NULL;
    }
    if (disk->dead)
        return -ETIMEDOUT;
    return first && second ? first : 0;
}

void faults_flush(struct array *array, struct faults *faults)
{
    struct group group = {.io = &array->env->io};

    FOR_EACH_PARITY (array, member) {
        unsigned r = member->column - array->k;

        if (member->active)
            group_flush(&group, member->home, &faults->home[r]);
        if (member->active && member->disk != member->home && member->disk->writable &&
            member->disk->open && entry_of(array, member)->state != ENTRY_FAILED)
            group_flush(&group, member->disk, &faults->blocks[r]);
    }
    group_wait(&group);
}

static bool home_failed(const struct array *array, const struct member *member,
                        const struct faults *faults)
{
    unsigned r = member->column - array->k;

    return faults->home[r] || (faults->blocks[r] && member->home == member->disk);
}

/* Changes only what is in memory. Returns whether the label changed. */
static bool fail_members(struct array *array, const struct faults *faults)
{
    bool home_left = false;
    bool changed = false;

    FOR_EACH_PARITY (array, member)
        home_left |= holds_records(array, member) && !home_failed(array, member, faults);
    FOR_EACH_PARITY (array, member) {
        unsigned r = member->column - array->k;
        int error = faults->home[r] ? faults->home[r] : faults->blocks[r];
        const struct disk *disk = faults->home[r] ? member->home : member->disk;
        struct entry *entry = entry_of(array, member);

        if (!error || !member->active || array->halted)
            continue;
        if (error == -ENOSPC || error == -EDQUOT || !home_left) {
            array_halt(array, OUTCOME_FAILED,
                       "cannot write to %s (%s): %s; what was protected still is. Put that right, "
                       "then run the command again",
                       member->name, disk->path, strerror(-error));
            continue;
        }
        if (home_failed(array, member, faults)) {
            member->active = false;
            entry->flags &= ~ENTRY_HOLDS_RECORDS;
        }
        entry->state = ENTRY_FAILED;
        member_set(member, MEMBER_FAILED, "a write failed: %s", strerror(-error));
        array->dropped = changed = true;
    }
    if (changed)
        status_publish(array);
    return changed;
}

/* One copy at a time, the older first, so that a power cut leaves the newer or the new. */
static void write_labels(struct array *array, struct faults *faults)
{
    struct label *label = array->label;
    size_t room = label_room(label);
    uint8_t *bytes = arena_take_surely(array->env->metadata, room * array->m);
    struct group group = {.io = &array->env->io};

    label->sequence++;
    FOR_EACH_MEMBER (array, member)
        if (is_data(array, member) ? entry_of(array, member)->state == ENTRY_OK : member->active)
            entry_of(array, member)->generation = label->generation;
    for (unsigned r = 0; r < array->m; r++) {
        label->self = array->k + r;
        label_encode(label, bytes + r * room);
    }
    for (unsigned step = 0; step < 2; step++) {
        FOR_EACH_PARITY (array, member) {
            unsigned r = member->column - array->k;
            uint64_t offset =
                geometry_label_offset(member->older_label ^ step, member->home->info.stamp.size);

            if (member->active && !faults->home[r])
                group_write(&group, member->home, bytes + r * room, offset, room, &faults->home[r]);
        }
        group_wait(&group);
        FOR_EACH_PARITY (array, member)
            if (member->active)
                group_flush(&group, member->home, &faults->home[member->column - array->k]);
        group_wait(&group);
    }
    arena_give(array->env->metadata, bytes, room * array->m);
}

static int publish(struct array *array, unsigned generations)
{
    struct label *label = array->label;

    lock_take(array->loop, &array->label_lock);
    while (!array->halted) {
        struct faults faults = {0};

        /* A home that is one generation behind first catches up, or it would fall two behind. */
        if (generations && array->labels_agree) {
            generations--;
            label->generation++;
            label->previous_token = label->token;
            label->token = loop_random(array->loop);
        }
        array->zones_dirty = false;
        write_labels(array, &faults);
        array->labels_agree = true;
        if (fail_members(array, &faults))
            generations = GENERATIONS_PER_ADVANCE;
        if (!generations)
            break;
    }
    lock_give(&array->label_lock);
    return array->halted ? -1 : 0;
}

int labels_commit(struct array *array)
{
    return publish(array, 0);
}

int labels_advance(struct array *array)
{
    return publish(array, GENERATIONS_PER_ADVANCE);
}

int faults_settle(struct array *array, const struct faults *faults)
{
    if (fail_members(array, faults))
        return labels_advance(array);

    /* Another fiber may be recording a failure that this one's writes have already skipped. */
    lock_take(array->loop, &array->label_lock);
    lock_give(&array->label_lock);
    return array->halted ? -1 : 0;
}
