#include "membership/label_notes.h"

#include "membership/former.h"
#include "membership/private.h"
#include "membership/room.h"
#include "membership/transitions.h"

void label_note_job(struct array *array, enum label_job kind)
{
    if (array->label->job != kind)
        own_label(array)->job_row = 0;
    FOR_EACH_MEMBER (array, member)
        if (array->label->job != kind)
            member_change(array, member, ON_MOVE_GIVEN_UP);
    own_label(array)->job = kind;
}

void label_note_job_row(struct array *array, uint64_t row)
{
    own_label(array)->job_row = row;
}

void label_note_sync(struct array *array)
{
    own_label(array)->last_sync = loop_wall(array->loop) / SECOND;
}

void label_note_scrub(struct array *array)
{
    own_label(array)->last_scrub = loop_wall(array->loop) / SECOND;
}

void label_note_mount_id(struct array *array)
{
    own_label(array)->mount_id = loop_random(array->loop);
}

void label_note_retired(struct array *array, uint64_t txn)
{
    assert(txn >= array->label->retired);
    own_label(array)->retired = txn;
}

void label_note_witness(struct array *array, uint64_t row)
{
    own_label(array)->witness_row = row;
}

void label_note_suspect_after(struct array *array, uint64_t txn)
{
    own_label(array)->suspect_after = txn;
}

void label_note_recorded(struct array *array, uint64_t rows)
{
    own_label(array)->recorded_rows = MAX(array->label->recorded_rows, rows);
}

void label_note_sparse_granules(struct array *array)
{
    own_label(array)->sparse_granules = true;
}

void label_note_map(struct array *array, const uint8_t *map)
{
    if (map)
        memcpy(label_map(array->label), map, array->label->map_bytes);
    else
        own_label(array)->map_bytes = 0;
}

void label_note_zone(struct array *array, unsigned bit)
{
    own_view(array)->label_dirty |= !isset(array->label->zones, bit);
    setbit(own_label(array)->zones, bit);
}

void label_note_zones(struct array *array, const uint8_t *zones)
{
    memcpy(own_label(array)->zones, zones, sizeof array->label->zones);
}

void label_note_urgent(struct array *array)
{
    own_view(array)->label_dirty = true;
}

void label_outdate_copies(struct array *array)
{
    if (array->label->copies.state == COPIES_SETTLED)
        own_label(array)->copies.state = COPIES_OUTDATED;
}

void label_note_copies(struct array *array, struct label_copies copies)
{
    own_label(array)->copies = copies;
}

void member_note_copies(struct array *array, const struct member *member,
                        struct metadev_copies copies)
{
    own_entry(array, member)->copies = copies;
}

void member_note_paths(struct array *array, const struct member *member)
{
    struct entry *entry = own_entry(array, member);

    /* A retired member keeps its path for as long as its key has it, so that no grow takes it for
     * new. */
    if (!(entry->flags & ENTRY_RETIRED) || member->index >= array->listed.k ||
        strcmp(entry->path, array->listed.path[member->index]) != 0)
        snprintf(entry->path, sizeof entry->path, "%s", member->disk->path);
    /* A disk that is no longer listed may be put to any use, so no difference is excused on it. */
    if (entry->half_copy.path_sum && !member_successor(array, member))
        entry->half_copy.since = UINT64_MAX;
    /* The move has ended or was given up, and a spare's label cannot pass for the member's. */
    if (entry->half_copy.path_sum && member->metadev == member->disk &&
        !member_successor(array, member)) {
        entry->half_copy = (struct half_copy){0};
        member_note_target(array, member);
    }
    if (member->metadev && member->metadev != member->disk)
        snprintf(entry->meta, sizeof entry->meta, "%s", meta_path(array, member, false));
}

void member_note_target(struct array *array, const struct member *member)
{
    if (member->serving || array->view->online)
        array->membership->used_at[member->index] = path_sum(member->disk->path);
    own_entry(array, member)->left_mtime = 0;
    own_entry(array, member)->inode = member->disk->info.stamp.inode;
    own_entry(array, member)->birth = member->disk->info.stamp.birth;
}

void member_note_left(struct array *array, const struct member *member, int64_t mtime)
{
    own_entry(array, member)->left_mtime = mtime;
}

void member_note_stamp(struct array *array, const struct member *member, struct stamp stamp)
{
    assert(is_bare_data(array, member));
    own_entry(array, member)->stamp = stamp;
}

void member_note_size(struct array *array, const struct member *member, uint64_t size,
                      uint64_t synced_size)
{
    assert(is_bare_data(array, member));
    /* It marks where blocks may be left out. */
    if (entry_of(array, member)->flags & ENTRY_CHANGING)
        synced_size = MIN(synced_size, entry_of(array, member)->synced_size);
    own_entry(array, member)->size = size;
    own_entry(array, member)->synced_size = synced_size;
}

void member_note_rebuilt(struct array *array, const struct member *member, uint64_t rows)
{
    assert(entry_of(array, member)->state == ENTRY_REBUILDING);
    own_entry(array, member)->rebuilt_rows = rows;
}

void member_note_grown(struct array *array, const struct member *member, uint64_t rows)
{
    *own_entry(array, member) = entry_grown(array, member, rows);
}

/* A scrub's position means nothing once rows have moved past it. */
void label_note_widening(struct array *array, const struct widening *widening)
{
    own_label(array)->widening = *widening;
    own_label(array)->job_row = 0;
    assert(widening_is_sound(array->label));
}
