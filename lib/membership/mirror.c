#include "membership/mirror.h"

#include "layout/geometry.h"
#include "membership/blank.h"
#include "membership/label_notes.h"
#include "membership/private.h"
#include "membership/quorum.h"
#include "membership/transitions.h"

#include <errno.h>

/* Meta files are known by their labels, so a member's may be listed under another's number. */
static int candidate_of(const struct array *array, const struct member *member)
{
    for (unsigned r = 0; member->metadev && r < array->m; r++)
        if (array->membership->metas[r] == member->metadev)
            return (int)r;
    return -1;
}

struct mirror *own_mirror(const struct array *array, const struct member *member)
{
    int r = candidate_of(array, member);

    return r >= 0 && array->membership->mirrors[r].disk ? &array->membership->mirrors[r] : NULL;
}

const struct mirror *mirror_of(const struct array *array, const struct member *member)
{
    return own_mirror(array, member);
}

void mirror_note_seen(struct array *array, const struct member *member, bool lacks_filesystem,
                      bool seen_newer)
{
    own_mirror(array, member)->lacks_filesystem = lacks_filesystem;
    own_mirror(array, member)->seen_newer = seen_newer;
}

const char *meta_path(const struct array *array, const struct member *member, bool copy)
{
    int r = candidate_of(array, member);

    return r < 0 ? NULL : (copy ? array->spec.meta_copy : array->spec.meta)[r];
}

const char *meta_key(const struct array *array, const struct disk *disk)
{
    for (unsigned r = 0; r < array->m; r++)
        if (array->spec.meta_copy[r] && !strcmp(array->spec.meta_copy[r], disk->path))
            return "meta_copy";
    return "meta";
}

struct disk *mirror_in_step(const struct array *array, const struct member *member)
{
    const struct mirror *mirror = mirror_of(array, member);

    return mirror && mirror->state == MIRROR_IN_STEP && member->active && member->metadev->mirror &&
                   !mirror->disk->mirror_error
               ? mirror->disk
               : NULL;
}

bool mirror_is_amiss(const struct array *array, const struct member *member)
{
    const struct mirror *mirror = mirror_of(array, member);

    return mirror && array->label && member->active && mirror->detail[0];
}

static void unlink_mirror(struct array *array, struct mirror *mirror)
{
    array->membership->metas[mirror - array->membership->mirrors]->mirror = NULL;
    array->membership->metas[mirror - array->membership->mirrors]->mirror_stands_in = false;
}

void mirror_set(struct array *array, struct mirror *mirror, enum mirror_state state,
                const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(mirror->detail, sizeof mirror->detail, format, args);
    va_end(args);
    mirror->state = state;
    if (state != MIRROR_IN_STEP)
        unlink_mirror(array, mirror);
}

void mirror_link(const struct member *member, struct mirror *mirror, bool with_labels)
{
    struct disk *metadev = member->metadev;

    if (!metadev->mirror)
        mirror->disk->mirror_error = 0;
    metadev->mirror = mirror->disk;
    metadev->mirror_start = with_labels ? 0 : LOG_OFFSET;
    metadev->mirror_end =
        with_labels ? UINT64_MAX : geometry_label_offset(1, metadev->info.stamp.size);
}

void mirrors_unlink(struct array *array)
{
    for (struct mirror *mirror = array->membership->mirrors;
         mirror < array->membership->mirrors + array->m; mirror++) {
        if (!mirror->disk)
            continue;
        mirror_set(array, mirror, MIRROR_BEHIND, "has yet to be made");
        mirror->ran_alone = mirror->labelled = mirror->unsettled = false;
    }
}

bool mirrors_drop_failed(struct array *array)
{
    bool any = false;

    FOR_EACH_METADEV (array, member) {
        struct mirror *mirror = own_mirror(array, member);

        if (!mirror || !member->metadev->mirror || !mirror->disk->mirror_error)
            continue;
        mirror_set(array, mirror, MIRROR_UNUSABLE, "has failed: %s",
                   strerror(-mirror->disk->mirror_error));
        any = true;
    }
    return any;
}

void mirrors_note(struct array *array)
{
    array->membership->written_tokens[0] = array->label->token;
    array->membership->written_tokens[1] = array->label->previous_token;
    FOR_EACH_METADEV (array, member) {
        struct mirror *mirror = own_mirror(array, member);
        struct meta_copy *copy = &own_entry(array, member)->meta_copy;

        if (!mirror) {
            *copy = (struct meta_copy){0};
            continue;
        }
        if (!member->active && member->metadev->mirror)
            mirror_set(array, mirror, MIRROR_BEHIND, "is out of date");
        if (mirror_in_step(array, member))
            copy->pairing = PAIRING_BOTH;
        else if (copy->pairing != PAIRING_UNPROVEN)
            copy->pairing = PAIRING_ALONE;

        const char *path = meta_path(array, member, true);

        /* A path where no file has been yet must not pass for one whose filesystem is missing. */
        if (copy->pairing == PAIRING_BOTH || !strcmp(path, member->metadev->path))
            snprintf(copy->path, sizeof copy->path, "%s", path);
    }
}

static void trade_places(struct array *array, unsigned r)
{
    struct disk *metadev = array->membership->metas[r];

    array->membership->metas[r] = array->membership->mirrors[r].disk;
    array->membership->mirrors[r].disk = metadev;
}

static unsigned valid_copies(const struct candidate *candidate)
{
    return (candidate->labels.verdict[0] == LABEL_VALID) +
           (candidate->labels.verdict[1] == LABEL_VALID);
}

/* How sure it is, before any label has been chosen, that this is a metadata device of ours. */
static unsigned standing(const struct array *array, const struct candidate *candidate)
{
    const struct label *label = candidate->labels.newest;

    if (labels_too_new(&candidate->labels))
        return 4;
    if (!label || label->self == SELF_SPARE)
        return 0;
    if (array->view->known && !memcmp(label->uuid, array->membership->known_uuid, UUID_BYTES))
        return 3;
    return strcmp(label->name, array->spec.name) ? 1 : 2;
}

static bool is_better(const struct array *array, const struct candidate *a,
                      const struct candidate *b)
{
    const struct label *own = a->labels.newest, *other = b->labels.newest;

    if (!own || !other || !same_array(own, other) ||
        label_self_in(own, other->k, other->m) != other->self)
        return standing(array, a) > standing(array, b);
    if (label_newer(own, other) || label_newer(other, own))
        return label_newer(own, other);
    return valid_copies(a) > valid_copies(b);
}

static void read_mirror(struct array *array, const struct mirror *mirror,
                        struct candidate *candidate)
{
    *candidate = (struct candidate){.disk = mirror->disk, .error = path_open(array, mirror->disk)};
    if (!candidate->error)
        candidate->error = labels_read(array->env, candidate->disk, &candidate->labels);
}

void mirror_choose_metadev(struct array *array, struct candidate *candidate)
{
    unsigned r = candidate->path - array->first_metadev;
    struct candidate other;

    if (r >= array->m || !array->membership->mirrors[r].disk)
        return;
    read_mirror(array, &array->membership->mirrors[r], &other);
    other.path = candidate->path;
    if (is_better(array, &other, candidate)) {
        free(candidate->labels.newest);
        *candidate = other;
        trade_places(array, r);
    } else {
        free(other.labels.newest);
    }
}

/* Only of two files that are as good does the one that was the metadata device stay so. */
bool mirrors_replace_unwritable(struct array *array, const struct finding *finding)
{
    bool any = false;

    for (unsigned r = 0; !array->view->suspended && r < array->m; r++) {
        if (!array->membership->mirrors[r].disk || !finding->candidates[r].unwritable)
            continue;
        trade_places(array, r);
        any = true;
    }
    return any;
}

/* A power cut can keep one write of the labels from the mirror, but then no write has followed. */
static bool is_in_step(const struct array *array, const struct member *member,
                       const struct candidate *candidate)
{
    const struct label *label = array->label, *own = candidate->labels.newest;

    return entry_of(array, member)->meta_copy.pairing == PAIRING_BOTH &&
           label_keeps_up(own, label) && own->sequence + 1 >= label->sequence &&
           candidate->disk->info.stamp.size == member->metadev->info.stamp.size;
}

/* A file that was cut off as it was being made has no label yet. */
static bool was_begun(const struct array *array, const struct member *member,
                      const struct disk *disk)
{
    const struct meta_copy *copy = &entry_of(array, member)->meta_copy;

    return disk_is(&disk->info, copy->inode, copy->birth);
}

static void judge(struct array *array, const struct member *member, bool may_be_in_step)
{
    struct mirror *mirror = own_mirror(array, member);
    struct candidate candidate;

    read_mirror(array, mirror, &candidate);

    const struct label *own = candidate.labels.newest;

    mirror->labelled = own && same_array(own, array->label) &&
                       label_self_in(own, array->k, array->m) == member->index;
    mirror->ran_alone = mirror->labelled && !label_keeps_up(own, array->label) &&
                        own->entries[own->self].meta_copy.pairing >= PAIRING_ALONE;
    if (candidate.error == -ENOENT)
        mirror_set(array, mirror, MIRROR_ABSENT, "is absent");
    else if (candidate.error)
        mirror_set(array, mirror, MIRROR_UNUSABLE, "cannot be read: %s",
                   disk_open_failure(candidate.error));
    else if (!mirror->disk->info.can.resize || !member->metadev->info.can.resize)
        mirror_set(array, mirror, MIRROR_UNUSABLE,
                   "cannot be used: both must be files, not devices");
    else if (mirror->labelled && may_be_in_step &&
             (array->view->locked_out || is_in_step(array, member, &candidate)))
        mirror_set(array, mirror, MIRROR_IN_STEP, "%s",
                   valid_copies(&candidate) < 2 && !array->view->locked_out ? "has a damaged label"
                                                                            : "");
    else if (mirror->labelled)
        mirror_set(array, mirror, MIRROR_BEHIND, "is out of date");
    else if (!own && !labels_too_new(&candidate.labels) && was_begun(array, member, mirror->disk))
        mirror_set(array, mirror, MIRROR_BEHIND, "was not finished");
    else if (!own && disk_is_blank(array->env, mirror->disk) == 1)
        mirror_set(array, mirror, MIRROR_BLANK, "is blank");
    else
        mirror_set(array, mirror, MIRROR_FOREIGN, "%s",
                   own ? "belongs to another member or array" : "has no label, and is not blank");
    free(candidate.labels.newest);
}

void mirror_examine(struct array *array, const struct member *member)
{
    judge(array, member, false);
}

void mirrors_admit(struct array *array)
{
    FOR_EACH_METADEV (array, member) {
        struct mirror *mirror = own_mirror(array, member);

        if (!mirror && member->active)
            mirror_give_up_proof(array, member);
        if (!mirror || !member->active)
            continue;
        judge(array, member, true);
        if (mirror->state != MIRROR_IN_STEP || array->view->read_only || array->view->locked_out)
            continue;

        int result = path_lock(mirror->disk);

        if (result) {
            mirror_set(array, mirror, MIRROR_UNUSABLE, "cannot be written to: %s",
                       strerror(-result));
            continue;
        }
        mirror_link(member, mirror, true);
        mirror->unsettled = array->label->live || array->label->job;
        member->metadev->mirror_stands_in = !mirror->unsettled;
    }
}

/* Whether this process wrote the label, and so would know of a newer one. */
static bool wrote_label(const struct array *array)
{
    return array->label->token == array->membership->written_tokens[0] ||
           array->label->token == array->membership->written_tokens[1];
}

/*
 * Two files that have each been used alone have different histories. A file that is here alone
 * cannot say whether the other went on without it, and if it did, a replay of its journal would
 * undo later writes. Another metadata device that is current would know.
 */
void mirrors_refuse_doubtful(struct array *array)
{
    FOR_EACH_METADEV (array, member) {
        const struct mirror *mirror = mirror_of(array, member);
        uint32_t pairing = entry_of(array, member)->meta_copy.pairing;

        if (!mirror || !member->active || metadevs_count(array, member->metadev))
            continue;
        if (mirror->ran_alone && pairing >= PAIRING_ALONE)
            array_halt_with(array, advise(array, ADVISE_DROP_OLDER_META_FILE, NULL),
                            "the meta files %s and %s have each been used without the other",
                            member->metadev->path, mirror->disk->path);
        else if (mirror_is_doubted(array, member) &&
                 (mirror->seen_newer || (array->label->live && !wrote_label(array))))
            array_halt_with(array, advise(array, ADVISE_RETURN_META_FILE, NULL),
                            "%s %s, and %s may be out of date", mirror->disk->path, mirror->detail,
                            member->metadev->path);
    }
}

/* The mirror's key may also have been taken out of the configuration. */
static bool lacks_its_mirror(const struct array *array, const struct member *member)
{
    const struct mirror *mirror = mirror_of(array, member);

    return member->active && entry_of(array, member)->meta_copy.pairing == PAIRING_BOTH &&
           (!mirror || (!mirror->labelled && mirror->state != MIRROR_BEHIND));
}

bool mirror_is_doubted(const struct array *array, const struct member *member)
{
    return mirror_of(array, member) && !array->membership->waivers.mirrors &&
           lacks_its_mirror(array, member);
}

/* The state folder cannot vouch for such a file: the other may have been used on another system. */
static bool may_be_outdated(const struct array *array, const struct member *member)
{
    return lacks_its_mirror(array, member) && !metadevs_count(array, member->metadev) &&
           !wrote_label(array);
}

void mirrors_note_unproven(struct array *array)
{
    FOR_EACH_METADEV (array, member)
        if (may_be_outdated(array, member))
            own_entry(array, member)->meta_copy.pairing = PAIRING_UNPROVEN;
}

void mirror_give_up_proof(struct array *array, const struct member *member)
{
    if (entry_of(array, member)->meta_copy.pairing != PAIRING_UNPROVEN &&
        !may_be_outdated(array, member))
        return;
    member_change(array, member, ON_UNPROVEN);
    label_note_job_row(array, 0);
}

void mirrors_look(struct array *array)
{
    FOR_EACH_METADEV (array, member) {
        struct mirror *mirror = own_mirror(array, member);
        struct disk_info now;

        if (!mirror || !member->active || array->view->suspended)
            continue;

        bool linked = member->metadev->mirror;

        if (linked && !disk_look(mirror->disk, &now) && same_disk(&now, &mirror->disk->info) &&
            now.stamp.size == member->metadev->info.stamp.size)
            continue;
        if (linked) {
            mirror_set(array, mirror, MIRROR_ABSENT, "is absent");
            labels_advance(array);
        }
        mirror_examine(array, member);
    }
}
