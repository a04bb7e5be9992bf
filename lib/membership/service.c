/* What a killed process wrote can be read, but may not be durable: not even the newer label. So
 * this flush comes before any write. It also gives a file that was cut short its size again. */
#include "membership/service.h"

#include "layout/geometry.h"
#include "membership/former.h"
#include "membership/health.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/mirror_copy.h"
#include "membership/private.h"
#include "membership/quorum.h"
#include "membership/transitions.h"

#include <errno.h>

static int make_metadevs_sound(struct array *array)
{
    struct faults faults = {0};

    FOR_EACH_METADEV (array, member) {
        uint64_t need = geometry_metadev_bytes(array->label, entry_of(array, member));
        int *result = &faults.metadev[member->index];

        if (!member->active || member->metadev->info.stamp.size >= need)
            continue;
        *result = disk_truncate(member->metadev, need);
        if (!*result)
            *result = disk_stat(member->metadev);
    }
    faults_flush(array, &faults);
    return faults_fail_members(array, &faults);
}

int array_begin_writes(struct array *array)
{
    assert(array->label && !array->view->writing && !array->view->read_only);
    formers_disown(array);
    own_view(array)->writing = true;
    if (array->view->online)
        label_outdate_copies(array);
    /* The newest label may have reached only some metadata devices, so the metadata devices that
     * last agreed are not known. Until these labels are written, going on takes half of all the
     * array's metadata devices, or else every one that is here. */
    array->membership->agreed_metadevs =
        MIN(array->columns - array->first_metadev, 2 * metadevs_count(array, NULL));
    memcpy(own_label(array)->name, array->spec.name, sizeof array->label->name);
    FOR_EACH_MEMBER (array, member) {
        /* The old path is all that marks a copy, until it has been compared. */
        if (member->state == MEMBER_OK && (array->view->online || !member_is_copy(array, member)))
            member_note_paths(array, member);
        if (is_bare_data(array, member))
            continue;
        if (!member->active)
            member_change(array, member, ON_LOSS_OF_RECORDS);
        if (member->state != MEMBER_OK && entry_of(array, member)->state == ENTRY_OK)
            member_change(array, member, ON_ABSENCE);
    }
    mirrors_note_unproven(array);
    mirrors_level_logs(array);
    return make_metadevs_sound(array) || labels_advance(array) ? -1 : 0;
}

void member_note_leaving(struct array *array, const struct member *member)
{
    /* With time for the writes that are on their way to it. */
    if (is_bare_data(array, member) &&
        (entry_of(array, member)->state == ENTRY_OK || member->serving))
        member_note_left(array, member, loop_wall(array->loop) + 2 * SECOND);
}

/* A half-built member goes on taking writes if it has missed none. */
static bool can_serve(const struct array *array, const struct member *member)
{
    if (member->state != MEMBER_REBUILDING)
        return member->state == MEMBER_OK;
    return member->identified && member->disk->writable &&
           (is_bare_data(array, member) || member->current);
}

static bool was_whole_offline(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    return is_bare_data(array, member) && !array->label->live &&
           (entry->state == ENTRY_OK ||
            (entry->state == ENTRY_FAILED && !(entry->flags & ENTRY_MISSED_WRITES)));
}

static void go_on_without(struct array *array, const struct member *member)
{
    struct entry *entry = own_entry(array, member);

    if (entry->state == ENTRY_REBUILDING && member->state == MEMBER_REBUILDING)
        member_change(array, member, ON_UNFIT_TO_SERVE);
    if (member->began_whole) {
        /* It went while the array was offline, so its stamp says which disk it is, and when it was
         * last written to. */
        entry->left_mtime = entry->stamp.mtime;
        entry->inode = entry->stamp.inode;
        entry->birth = entry->stamp.birth;
    } else {
        member_note_leaving(array, member);
    }
    member_change(array, member, ON_MISSED_WRITES);
}

/* To save the rest of a stranger's file instead would fill the store, and then fail clients'
 * writes. */
static void await_new_wipe(struct array *array, const struct member *member)
{
    member_change(array, member, ON_FOREIGN_BYTES);
    if (member->readable)
        member_change_because(array, member, ON_ERROR,
                              "may have been written to since its rebuild was killed");
}

static void activate(struct array *array, struct member *member)
{
    struct entry *entry = own_entry(array, member);

    /* If transaction numbers have run backwards since it left, they do not tell what it has
     * missed. */
    if (entry->missed_after > array->label->retired)
        entry->missed_after = 0;
    member->began_whole = was_whole_offline(array, member);
    if (member_wipe_has_lapsed(array, member))
        await_new_wipe(array, member);
    member->serving = can_serve(array, member);
    if (!member->serving) {
        go_on_without(array, member);
        return;
    }
    if (member->state == MEMBER_REBUILDING && member->metadev != member->disk)
        entry->rebuilt_rows = member->rebuilt_rows;
    member->active = member->metadev != NULL;
    member_note_target(array, member);
    if (!is_bare_data(array, member))
        member_change(array, member, ON_PARITY_WRITE);
}

void array_go_online(struct array *array)
{
    struct label *label = own_label(array);

    assert(!array->view->online && !array->view->suspended &&
           members_out(array) <= array_tolerance(array));
    FOR_EACH_MEMBER (array, member)
        activate(array, own_member(array, member));
    if (!label->map_bytes && label->recorded_rows < geometry_rows(label))
        geometry_make_map(label, array->env->tuning.min_granule_pages);
    own_view(array)->online = true;
}

/* A `mount_id` that this process did not give the volume is another host's, or an offline job's. */
static void renew_mount_id(struct array *array)
{
    struct lineage *lineage = &own_view(array)->lineage;
    bool is_ours = !lineage->count;

    for (unsigned i = 0; i < lineage->count; i++)
        is_ours |= lineage->ids[i] == array->label->mount_id;
    own_view(array)->interlopers += !is_ours;
    if (!lineage->count || lineage->ids[0] != array->label->mount_id)
        *lineage = (struct lineage){.ids = {array->label->mount_id}, .count = 1};
    if (lineage->edited)
        *lineage = (struct lineage){0};
    label_note_mount_id(array);
    memmove(lineage->ids + 1, lineage->ids, sizeof lineage->ids - sizeof lineage->ids[0]);
    lineage->ids[0] = array->label->mount_id;
    lineage->count = MIN(lineage->count + 1, (unsigned)LINEAGE_LENGTH);
}

void array_note_kept_edit(struct array *array)
{
    assert(array->view->online);
    own_view(array)->lineage =
        (struct lineage){.ids = {array->label->mount_id}, .count = 1, .edited = true};
}

/* Whatever destroyed a label may have destroyed blocks too. But after a crash, a label that is only
 * torn is to be expected. */
int array_commit_online(struct array *array)
{
    assert(array->view->online);
    FOR_EACH_BARE_DATA (array, member) {
        member_change(array, member, ON_REPAIR_END);
        /* The start's checkpoint has retired every number that an offline job gave a row. */
        if (member->began_whole && !member->serving)
            own_entry(array, member)->missed_after = array->label->retired;
    }
    renew_mount_id(array);
    FOR_EACH_METADEV (array, member) {
        if (member->disk == member->metadev &&
            (array->label->live ? member->erased_label : member->bad_labels))
            member_flag_suspect(array, member, 0);
        own_member(array, member)->bad_labels = 0;
    }
    own_label(array)->live = true;
    return labels_advance(array);
}

int array_commit_offline(struct array *array)
{
    own_label(array)->live = false;
    return labels_advance(array);
}

void array_go_offline(struct array *array)
{
    FOR_EACH_MEMBER (array, member)
        own_member(array, member)->serving = false;
    own_view(array)->online = own_view(array)->writing = false;
}

void member_excuse_absence(struct array *array, const struct member *member,
                           const struct label *before)
{
    assert(is_bare_data(array, member) && !member->serving);
    *own_entry(array, member) = before->entries[member->index];
}

void member_lose(struct array *array, const struct member *member)
{
    assert(!array->view->online);
    if (!member->readable)
        return;
    own_member(array, member)->readable = false;
    own_view(array)->dropped = true;
    member_change_because(array, member, ON_ERROR, "%s", dead_cause(member->disk));
}

void member_note_unwritable(struct array *array, const struct member *member, int error)
{
    struct member draft = *member;

    draft_set_unwritable(&draft, error);
    draft_adopt(array, &draft);
}

static int take_out_offline(struct array *array, const struct member *member)
{
    uint64_t missed_after = entry_of(array, member)->missed_after;

    /* A half-built data member must never pass for a whole one that was only taken out. */
    if (entry_of(array, member)->state != ENTRY_REBUILDING || !is_bare_data(array, member))
        member_change(array, member, ON_FAILURE);
    /* It may be edited while it is out, so its rebuild must be whole, and no mere catch-up. */
    own_entry(array, member)->missed_after = missed_after;
    if (member->metadev != member->disk)
        return 0;
    /* The member's own label must say that it was taken out, in case it is ever found alone. So it
     * gets one more write before it stops taking them. */
    if (labels_commit(array))
        return -1;
    member_change(array, member, ON_LOSS_OF_RECORDS);
    own_member(array, member)->active = false;
    return 0;
}

int member_take_out(struct array *array, const struct member *member)
{
    struct faults faults = {0};

    if (!array->view->online && !array->view->lacks_quorum)
        return take_out_offline(array, member);
    /* One that has failed already keeps ENTRY_GUARDED, which then tells of foreign bytes on it. */
    if (entry_of(array, member)->state != ENTRY_FAILED)
        member_change(array, member, ON_TAKE_OUT);
    if (array->view->online) {
        faults.blocks[member->index] = -ECANCELED;
        return faults_fail_members(array, &faults);
    }
    /* The tokens stay as they are, since other absent members may yet return. */
    assert(!member->active);
    own_view(array)->suspended = false;
    member_change(array, member, ON_LOSS_OF_RECORDS);
    return make_metadevs_sound(array) || labels_commit(array) ? -1 : 0;
}
