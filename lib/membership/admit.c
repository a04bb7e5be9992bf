#include "membership/admit.h"

#include "layout/geometry.h"
#include "membership/blank.h"
#include "membership/member.h"
#include "membership/private.h"
#include "membership/transitions.h"

#include <errno.h>
#include <inttypes.h>

static void set_missing(struct member *member, const struct disk *disk, int error)
{
    const char *what = disk == member->disk ? "" : "its meta file: ";

    if (error == -ETIMEDOUT)
        draft_set(member, MEMBER_FAILED, "%sdoes not answer within io_timeout", what);
    else
        draft_set(member, MEMBER_MISSING, "%s%s", what, disk_open_failure(error));
}

bool candidate_is_displaced(const struct array *array, const struct candidate *candidate)
{
    const struct label *own = candidate->labels.newest;

    if (!array->layout->interchangeable || !same_array(own, array->label) ||
        own->self == SELF_SPARE)
        return false;

    const struct entry *entry = &array->label->entries[own->self];

    return own->generation < entry->generation && !label_keeps_up(own, array->label) &&
           strcmp(candidate->disk->path, entry->path) != 0 &&
           strcmp(own->entries[own->self].path, entry->path) != 0;
}

static void describe_foreign_disk(struct array *array, struct member *member,
                                  const struct candidate *candidate)
{
    const char *what = member->metadev == member->disk ? "" : "its meta file ";
    const struct label *label = candidate->labels.newest;
    bool standby = member->index >= array->columns;

    member->spare = same_array(label, array->label) && label->self == SELF_SPARE;
    member->sampled = member->spare && label->entries[0].flags & ENTRY_SAMPLED;
    for (unsigned c = 0; member->spare && c < array->columns; c++)
        if (label->entries[c].flags & ENTRY_MOVING)
            member->fills = c + 1;
    if (labels_too_new(&candidate->labels)) {
        draft_set(member, MEMBER_FOREIGN, "%swas labelled by a newer gpuraid", what);
        if (!array->view->online)
            array_halt(array, OUTCOME_FAILED,
                       "%s (%s) was labelled by a newer version of gpuraid; use that version",
                       member->name, candidate->disk->path);
    } else if (member->spare) {
        draft_set(member, MEMBER_SPARE, "is a spare that has yet to take over");
    } else if (same_array(label, array->label) &&
               (standby || candidate_is_displaced(array, candidate))) {
        member->was_failing = label->entries[label->self].flags & ENTRY_FAILING;
        draft_set(member, MEMBER_STALE, "%s",
                  member->was_failing ? "was failing, and has been replaced; put a new disk here"
                                      : "has been replaced");
        member->identified = member->displaced = true;
    } else if (same_array(label, array->label)) {
        draft_set(member, MEMBER_FOREIGN, "%sis another copy of %s", what,
                  array->members[label->self].name);
    } else if (label) {
        draft_set(member, MEMBER_FOREIGN, "%sbelongs to another array, named %s", what,
                  label->name);
    } else if (candidate->labels.placement != PLACEMENT_HERE) {
        member->encloses = candidate->labels.placement != PLACEMENT_REFORMATTED;
        draft_set(member, MEMBER_FOREIGN, "%s%s", what,
                  placement_cause(candidate->labels.placement));
    } else if (disk_is_blank(array->env, candidate->disk) == 1) {
        member->blank = true;
        draft_set(member, array->label ? MEMBER_FOREIGN : MEMBER_MISSING, "%s%s", what,
                  blank_words(candidate->disk));
    } else {
        draft_set(member, MEMBER_FOREIGN, "%shas no label of ours, and is not blank", what);
    }
}

static void halt_split(struct array *array, const struct member *member, const struct label *own)
{
    const struct member *leader = &array->members[array->label->self];
    const struct member *later = own->last_sync > array->label->last_sync ? member : leader;

    array_halt_with(
        array, advise(array, ADVISE_GIVE_UP_SIDE, NULL),
        "array %s is split: %s and %s have each been used without the other. %s has the later sync",
        array->spec.name, leader->name, member->name,
        own->last_sync == array->label->last_sync ? "Neither" : later->name);
}

/* A file that has lost no more than the end of its second table is extended before any write. */
static bool is_usable(struct array *array, struct member *member, const struct candidate *candidate)
{
    const struct entry *entry = entry_of(array, member);
    uint64_t need = candidate->disk->info.can.resize && !array->layout->interchangeable
                        ? geometry_page_offset(array->label, entry, 1, 0)
                        : geometry_metadev_bytes(array->label, entry);

    if (candidate->unwritable && !array->view->locked_out && !array->view->read_only)
        draft_set_unwritable(member, candidate->unwritable);
    else if (candidate->disk->info.stamp.size < need)
        draft_set(member, MEMBER_FAILED, "has been cut short: it needs %" PRIu64 " bytes",
                  geometry_metadev_bytes(array->label, entry));
    return member->state == MEMBER_OK;
}

static void admit_metadev(struct array *array, struct member *member,
                          const struct candidate *candidate)
{
    const struct label *own = candidate->labels.newest;
    const struct entry *entry = entry_of(array, member);
    bool current = label_keeps_up(own, array->label);
    bool ran_alone = !current && own->generation > entry->generation + 1;

    if (ran_alone && is_authoritative(array, candidate) &&
        own->mount_id != array->label->mount_id) {
        if (array->view->online) {
            draft_set(member, MEMBER_FOREIGN, "has been used apart from the array");
            return;
        }
        halt_split(array, member, own);
    }
    member->labelled = true;
    member->older_label = candidate->labels.older;

    enum label_verdict first = candidate->labels.verdict[0];
    enum label_verdict second =
        candidate->labels.outgrown ? LABEL_VALID : candidate->labels.verdict[1];

    member->erased_label = first == LABEL_NONE || second == LABEL_NONE;
    /* The count stands for labels that the next job rewrites. */
    if (!array->view->read_only)
        member->bad_labels = (first != LABEL_VALID) + (second != LABEL_VALID);
    if (!is_usable(array, member, candidate))
        return;

    /* Only the very disk that left is known to lack no more than the transactions since. */
    if (!ran_alone && own->generation + 1 >= entry->generation)
        member->has_txns = own->entries[own->self].state == ENTRY_OK
                               ? own->retired
                               : own->entries[own->self].missed_after;
    member->current = current && !array->view->online;
    member->active = member->current && entry->flags & ENTRY_HOLDS_RECORDS;
    array->membership->labels_agree &= !member->current || own->token == array->label->token;
    if (entry->state == ENTRY_REBUILDING)
        draft_set_rebuilding(member);
    else if (entry->state == ENTRY_FAILED)
        draft_set(member, MEMBER_FAILED, "%s", failure_cause(-ECANCELED));
    else if (entry->state == ENTRY_STALE || !member->active)
        draft_set_stale(member);
}

void admit_candidate(struct array *array, struct member *member, const struct candidate *candidate)
{
    const struct label *label = candidate->labels.newest;

    if (candidate->error)
        set_missing(member, member->metadev, candidate->error);
    else if (same_array(label, array->label) && label->self == member->index &&
             !candidate_is_displaced(array, candidate))
        admit_metadev(array, member, candidate);
    else
        describe_foreign_disk(array, member, candidate);
    if (member->metadev == member->disk) {
        member->readable = !candidate->error;
        member->identified |= member->labelled;
    }
}

void admit_unlabelled(struct array *array, struct member *member, int error)
{
    member->readable = !error;
    if (error)
        set_missing(member, member->disk, error);
    else
        member->stamp = member->disk->info.stamp;
    if (array->label && is_bare_data(array, member))
        member->extent = entry_of(array, member)->size;
}
