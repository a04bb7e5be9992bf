/* Random, version 4. */
#include "membership/join.h"

#include "layout/geometry.h"
#include "membership/former.h"
#include "membership/label_notes.h"
#include "membership/private.h"
#include "membership/transitions.h"

static void make_uuid(struct loop *loop, uint8_t *uuid)
{
    uint64_t halves[2] = {loop_random(loop), 0};

    halves[1] = loop_random(loop);
    memcpy(uuid, halves, UUID_BYTES);
    uuid[6] = (uuid[6] & 0x0f) | 0x40;
    uuid[8] = (uuid[8] & 0x3f) | 0x80;
}

uint64_t array_reserve(const struct array *array, const struct label *shape, uint64_t size)
{
    for (unsigned c = 0; c < array->columns; c++)
        if (!array->members[c].disk->info.can.resize)
            return widening_reserve(shape, size);
    return 0;
}

/* The smallest member decides, less the slack that lets a slightly smaller replacement fit. */
static void lay_out_alike(const struct array *array, struct label *label)
{
    uint64_t chunk = array->spec.chunk_size / label->block_size;
    const struct disk *smallest = array->membership->disks[0];

    for (unsigned c = 0; c < array->columns; c++)
        if (array->membership->disks[c]->info.stamp.size < smallest->info.stamp.size)
            smallest = array->membership->disks[c];

    uint64_t size = smallest->info.stamp.size;

    label->log_bytes = geometry_log_bytes(size, label->block_size);
    geometry_fill(label, label->entries, size - array_reserve(array, label, size), 0);

    uint64_t rows = MAX(round_down(label->entries[0].capacity, chunk), chunk);

    for (unsigned c = 0; c < array->columns; c++)
        geometry_place(label, &label->entries[c], rows);
    geometry_make_map(label, array->env->tuning.min_granule_pages);
}

struct label *label_draft(const struct array *array)
{
    struct label *label = label_new(array->k, array->m);
    uint64_t longest = 0;

    make_uuid(array->loop, label->uuid);
    memcpy(label->name, array->spec.name, sizeof label->name);
    label->layout = array->spec.layout;
    label->block_size = array->spec.block_size;
    label->chunk_size = array->layout->bare_data ? 0 : array->spec.chunk_size;
    FOR_EACH_MEMBER (array, member) {
        struct entry *entry = &label->entries[member->index];

        if (is_bare_data(array, member)) {
            entry->stamp = member->disk->info.stamp;
            entry->size = entry->synced_size = entry->stamp.size;
            longest = MAX(longest, entry->size);
        } else {
            entry->flags =
                ENTRY_HOLDS_RECORDS | (member->metadev != member->disk ? ENTRY_HAS_META : 0);
        }
    }
    label->log_bytes = geometry_log_bytes(longest, label->block_size);
    if (array->layout->interchangeable)
        lay_out_alike(array, label);
    return label;
}

void label_adopt_draft(struct array *array, struct label *label, const bool *sampled)
{
    assert(!array->label);
    array->label = label;
    array_forget(array);
    FOR_EACH_MEMBER (array, member) {
        const struct mirror *mirror = mirror_of(array, member);

        member_note_paths(array, member);
        own_member(array, member)->readable = true;
        if (is_bare_data(array, member))
            continue;
        if (!array->layout->interchangeable)
            geometry_fill(label, own_entry(array, member), member->metadev->info.stamp.size,
                          geometry_rows(label));
        if (sampled[member->index])
            member_change(array, member, ON_SAMPLED_BLANK);
        if (mirror)
            own_entry(array, member)->meta_copy = (struct meta_copy){
                .inode = mirror->disk->info.stamp.inode, .birth = mirror->disk->info.stamp.birth};
        own_member(array, member)->active = true;
    }
}

void member_begin_rebuild(struct array *array, const struct member *member,
                          const struct rebuild_terms *terms)
{
    struct entry *entry = own_entry(array, member);
    struct metadev_copies area = {.offset = entry->copies.offset, .slots = entry->copies.slots};

    assert(!member->serving && (!terms->lays_out || (member->metadev && !member->active)));
    member_change(array, member, ON_REBUILD_START);
    entry->flags |= terms->guards | (terms->replaced ? ENTRY_REPLACED : 0);
    if (terms->new_disk) {
        member_change(array, member, ON_NEW_DISK);
        entry->half_copy = (struct half_copy){0};
    }
    if (terms->cleared)
        member_change(array, member, ON_SCRUBBED);
    if (member->metadev && !member->active)
        member_change(array, member, ON_SOUND_RECORDS);
    entry->rebuilt_rows = terms->first_row;
    entry->missed_after = terms->missed_after;
    if (terms->lays_out)
        geometry_fill(array->label, entry, member->metadev->info.stamp.size,
                      geometry_rows(array->label));
    if (terms->keeps_copies)
        entry->copies = area;
    member_note_paths(array, member);
    member_note_target(array, member);
}

void member_join(struct array *array, const struct member *member)
{
    struct member *own = own_member(array, member);

    member_change(array, member, ON_JOIN);
    own->active = own->labelled = member->metadev != NULL;
    own->serving = array->view->online;
    own->readable = own->identified = true;
    own->spare = own->blank = own->sampled = own->rewritten = false;
    own->bad_labels = 0;
    own->rebuilt_rows = entry_of(array, member)->rebuilt_rows;
}

void member_end_rebuild(struct array *array, const struct member *member)
{
    struct entry *entry = own_entry(array, member);

    assert(member->active == (member->metadev != NULL));
    member_change(array, member,
                  array->view->online ? ON_CAUGHT_UP
                  : member->metadev   ? ON_PARITY_REBUILT
                                      : ON_DATA_REBUILT);
    entry->missed_after = 0;
    if (member->metadev)
        member_change(array, member, ON_RECORDS_REBUILT);
}

void member_set_mirror(const struct array *array, const struct member *member, struct disk *mirror)
{
    bool labelled = member->metadev == member->disk;

    member->disk->mirror = mirror;
    member->disk->mirror_start = labelled ? LOG_OFFSET : 0;
    member->disk->mirror_end =
        labelled ? geometry_metadev_bytes(array->label, entry_of(array, member)) - LABEL_AREA_BYTES
                 : MAX_MEMBER_BYTES;
}

void member_begin_move(struct array *array, const struct member *member, const struct disk *to)
{
    struct half_copy *noted = &own_entry(array, member)->half_copy;
    uint64_t since = disk_has_half_copy(array, member, to) ? noted->since
                     : array->view->online                 ? array->label->retired
                                                           : next_txn(array);

    FOR_EACH_MEMBER (array, other)
        member_change(array, other, other == member ? ON_MOVE_START : ON_MOVE_GIVEN_UP);
    if (to == member_successor(array, member))
        *noted = (struct half_copy){to->info.stamp.inode, to->info.stamp.birth, path_sum(to->path),
                                    since};
}

static void trade_paths(struct array *array, struct member *member, struct member *standby)
{
    unsigned old_path = member->path;

    member_attach(array, member, standby->path);
    member_attach(array, standby, old_path);
    standby->spare = standby->blank = false;
    member_change_because(array, standby, ON_REPLACEMENT, "has been replaced");
}

static void change_places(struct array *array, struct member *member,
                          const struct move_terms *terms)
{
    struct disk *old = member->disk;
    bool labelled = member->metadev == old;

    old->mirror = NULL;
    array->membership->troubles[member->path].rotten_scrubs = 0;
    array->membership->troubles[member->path].read_errors = 0;
    if (terms->standby)
        trade_paths(array, member, own_member(array, terms->standby));
    else
        member_change_disk(array, member, member_successor(array, member));
    old->mirror_error = 0;
    member_set_mirror(array, member, old);
    if (labelled) {
        member->label_sum = 0;
        member->lost_label = false;
    } else {
        member->stamp = member->disk->info.stamp;
    }
    member_change(array, member, labelled || !member->metadev ? ON_MOVE : ON_MOVE_OF_BLOCKS);
    if (is_bare_data(array, member))
        member_note_stamp(array, member, terms->stamp);
    else if (terms->sampled)
        member_change(array, member, ON_SAMPLED_BLANK);
    if (terms->standby || !labelled) {
        member_note_paths(array, member);
        member_note_target(array, member);
        own_entry(array, member)->half_copy = (struct half_copy){0};
    }
}

/* No label may be on its way to the old disk when the two change places. */
bool member_end_move(struct array *array, const struct member *member,
                     const struct move_terms *terms)
{
    lock_take(array->loop, &array->membership->label_lock);

    bool whole =
        !array->view->suspended && !array->view->dropped && !member->disk->mirror->mirror_error;

    if (whole)
        change_places(array, own_member(array, member), terms);
    lock_give(&array->membership->label_lock);
    return whole;
}
