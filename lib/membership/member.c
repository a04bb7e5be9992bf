#include "membership/member.h"

#include "layout/geometry.h"
#include "membership/private.h"
#include "membership/transitions.h"

#include <errno.h>

#define PROBES 4

/* A member keeps its name wherever its label is found, unless the members are interchangeable. */
void member_attach(const struct array *array, struct member *member, unsigned path)
{
    const struct membership *own = array->membership;
    const struct array_spec *keys = array->layout->bare_data ? &array->spec : &array->listed;
    struct disk *meta =
        path >= array->first_metadev ? own->metas[path - array->first_metadev] : NULL;

    member->path = array->layout->interchangeable ? path : member->index;
    spec_key(keys->layout, keys->k, keys->m, member->path, member->name, sizeof member->name);
    member->disk = own->disks[meta ? member->index : path];
    member->metadev = path < array->first_metadev ? NULL : meta ? meta : member->disk;
}

void members_swap(struct array *array, const struct member *a, const struct member *b)
{
    struct member *one = own_member(array, a), *other = own_member(array, b), held = *a;
    unsigned column = b->index;

    assert(array->layout->interchangeable && !a->serving && !b->serving);
    *one = *other;
    *other = held;
    one->index = held.index;
    other->index = column;
}

void member_set_extent(struct array *array, const struct member *member, uint64_t extent)
{
    own_member(array, member)->extent = extent;
}

void member_restamp(struct array *array, const struct member *member)
{
    own_member(array, member)->stamp = member->disk->info.stamp;
}

void member_note_filesystem(struct array *array, const struct member *member, const char *whose,
                            const char *lacking_at)
{
    own_member(array, member)->lacks_filesystem = lacking_at;
    if (lacking_at && member->state != MEMBER_FAILED)
        member_change(array, member, ON_LOST_FILESYSTEM);
    if (lacking_at)
        snprintf(own_member(array, member)->detail, sizeof member->detail,
                 "%s filesystem is not mounted at %.250s", whose, lacking_at);
}

int metadev_extend(const struct array *array, struct disk *metadev, uint64_t size)
{
    uint64_t label_bytes = size - geometry_label_offset(1, size);

    return disk_extend_sparse(metadev, size, array->layout->thin ? label_bytes : size);
}

/* The place of the second label depends on the size, so the caller holds `label_lock`. */
static int grow_metadev(struct array *array, const struct member *member, uint64_t size)
{
    int result = size ? metadev_extend(array, member->metadev, size) : disk_stat(member->metadev);

    if (!result) {
        own_member(array, member)->older_label = 1;
        /* The new end has no label yet, and has not lost one. */
        own_member(array, member)->label_sum = 0;
    }
    return result;
}

int member_grow_metadev(struct array *array, const struct member *member, uint64_t size)
{
    lock_take(array->loop, &array->membership->label_lock);

    int result = grow_metadev(array, member, size);

    lock_give(&array->membership->label_lock);
    return result;
}

static void grow_parity_metadev(void *arg, unsigned parity)
{
    struct metadev_growth *growth = arg;
    const struct member *member = &growth->array->members[growth->array->k + parity];

    if (growth->sizes[parity])
        growth->errors[parity] = grow_metadev(growth->array, member, growth->sizes[parity]);
}

void parity_grow_metadevs(struct metadev_growth *growth)
{
    struct array *array = growth->array;
    const struct member *parity = &array->members[array->k];
    uint64_t old_sizes[MAX_PARITY];
    bool any = false, failed = false;

    for (unsigned p = 0; p < array->m; p++)
        any |= growth->sizes[p] > 0;
    if (!any)
        return;
    lock_take(array->loop, &array->membership->label_lock);
    for (unsigned p = 0; p < array->m; p++)
        old_sizes[p] = growth->sizes[p] ? parity[p].metadev->info.stamp.size : 0;
    parallel(array->loop, array->m, grow_parity_metadev, growth);
    for (unsigned p = 0; p < array->m; p++)
        failed |= growth->errors[p] != 0;
    /* No label has been written meanwhile, so the second one is at the end again. */
    for (unsigned p = 0; failed && growth->all_or_none && p < array->m; p++)
        if (growth->sizes[p] && !growth->errors[p])
            disk_undo_extend(parity[p].metadev, old_sizes[p]);
    lock_give(&array->membership->label_lock);
}

bool member_is_out(const struct member *member)
{
    return member->state != MEMBER_OK && !(member->state == MEMBER_FOREIGN && member->rewritten);
}

unsigned members_out(const struct array *array)
{
    unsigned count = 0;

    FOR_EACH_MEMBER (array, member)
        count += member_is_out(member);
    return count;
}

bool member_is_absent(const struct array *array, const struct member *member)
{
    return !member->readable || !(member->identified || member->rewritten) ||
           (member->state == MEMBER_REBUILDING && is_bare_data(array, member) &&
            member->rebuilt_rows * array->label->block_size < member->extent);
}

bool only_half_built_are_absent(const struct array *array)
{
    FOR_EACH_MEMBER (array, member)
        if (member_is_absent(array, member) && member->state != MEMBER_REBUILDING)
            return false;
    return true;
}

unsigned members_absent(const struct array *array)
{
    unsigned count = 0;

    FOR_EACH_MEMBER (array, member)
        count += member_is_absent(array, member);
    return count;
}

void members_list(const struct array *array,
                  bool (*test)(const struct array *, const struct member *), char *names,
                  size_t size)
{
    names[0] = '\0';
    FOR_EACH_MEMBER (array, member)
        if (test(array, member))
            snprintf(names + strlen(names), size - strlen(names), "%s%s", names[0] ? ", " : "",
                     member->name);
}

uint64_t member_bytes(const struct array *array, const struct member *member, uint64_t row)
{
    uint64_t block = array->label->block_size;

    if (!is_bare_data(array, member))
        return block;
    return MIN(block, member->extent - MIN(member->extent, row * block));
}

uint64_t member_offset(const struct array *array, const struct member *member, uint64_t row)
{
    return geometry_block_offset(array->label, member->index, row);
}

bool member_missed_writes(const struct array *array, const struct member *member)
{
    return entry_of(array, member)->state == ENTRY_STALE ||
           entry_of(array, member)->flags & ENTRY_MISSED_WRITES;
}

bool member_is_noted_target(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    return disk_may_have_been(&member->disk->info, entry->inode, entry->birth);
}

bool member_is_copy(const struct array *array, const struct member *member)
{
    const struct disk_info *info = &member->disk->info;

    if (!is_bare_data(array, member) || !info->can.keep_mtime || !array->label->recorded_rows ||
        array->label->live)
        return false;

    const struct entry *entry = entry_of(array, member);

    return strcmp(entry->path, member->disk->path) != 0 &&
           !disk_is(info, entry->stamp.inode, entry->stamp.birth);
}

bool disk_answers(struct array *array, struct disk *disk)
{
    uint64_t last = round_down(MAX(disk->info.stamp.size, 1) - 1, PAGE_BYTES);
    void *page = arena_take_surely(array->env->metadata, PAGE_BYTES);
    int result = -EIO;

    for (unsigned i = 0; i < PROBES && result && !disk->dead; i++)
        result = disk_read(disk, page, round_down(last * i / (PROBES - 1), PAGE_BYTES), PAGE_BYTES);
    arena_give(array->env->metadata, page, PAGE_BYTES);
    return result == 0;
}

const char *failure_cause(int error)
{
    return error == -ETIMEDOUT   ? "does not answer within io_timeout"
           : error == -ECANCELED ? "was taken out"
           : error == -ENODATA   ? "has lost its contents"
           : error == -ENOTEMPTY ? "holds something else, which was left as it is"
           : error == -EILSEQ    ? "has been overwritten"
                                 : strerror(-error);
}

const char *dead_cause(const struct disk *disk)
{
    return disk->dead ? failure_cause(-ETIMEDOUT) : "returns only errors";
}

void member_note_recognised(struct array *array, const struct member *member)
{
    own_member(array, member)->rewritten = false;
}
