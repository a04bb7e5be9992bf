#include "membership/twin.h"

#include "layout/geometry.h"
#include "membership/blank.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/private.h"
#include "membership/quorum.h"
#include "membership/transitions.h"

#include <errno.h>

/* Meta files are known by their labels, so a member's may be listed under another's number. */
static int site_of(const struct array *array, const struct member *member)
{
    for (unsigned r = 0; member->home && r < array->m; r++)
        if (array->membership->metas[r] == member->home)
            return (int)r;
    return -1;
}

struct twin *own_twin(const struct array *array, const struct member *member)
{
    int r = site_of(array, member);

    return r >= 0 && array->membership->twins[r].disk ? &array->membership->twins[r] : NULL;
}

const struct twin *twin_of(const struct array *array, const struct member *member)
{
    return own_twin(array, member);
}

void twin_note_seen(struct array *array, const struct member *member, bool lacks_filesystem,
                    bool seen_newer)
{
    own_twin(array, member)->lacks_filesystem = lacks_filesystem;
    own_twin(array, member)->seen_newer = seen_newer;
}

const char *meta_path(const struct array *array, const struct member *member, bool copy)
{
    int r = site_of(array, member);

    return r < 0 ? NULL : (copy ? array->spec.meta_copy : array->spec.meta)[r];
}

const char *meta_key(const struct array *array, const struct disk *disk)
{
    for (unsigned r = 0; r < array->m; r++)
        if (array->spec.meta_copy[r] && !strcmp(array->spec.meta_copy[r], disk->path))
            return "meta_copy";
    return "meta";
}

struct disk *twin_in_step(const struct array *array, const struct member *member)
{
    const struct twin *twin = twin_of(array, member);

    return twin && twin->state == TWIN_IN_STEP && member->active && member->home->mirror &&
                   !twin->disk->mirror_error
               ? twin->disk
               : NULL;
}

bool twin_is_amiss(const struct array *array, const struct member *member)
{
    const struct twin *twin = twin_of(array, member);

    return twin && array->label && member->active && twin->detail[0];
}

static void unlink_twin(struct array *array, struct twin *twin)
{
    array->membership->metas[twin - array->membership->twins]->mirror = NULL;
    array->membership->metas[twin - array->membership->twins]->mirror_stands_in = false;
}

void twin_set(struct array *array, struct twin *twin, enum twin_state state, const char *format,
              ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(twin->detail, sizeof twin->detail, format, args);
    va_end(args);
    twin->state = state;
    if (state != TWIN_IN_STEP)
        unlink_twin(array, twin);
}

void twin_link(const struct member *member, struct twin *twin, bool with_labels)
{
    struct disk *home = member->home;

    if (!home->mirror)
        twin->disk->mirror_error = 0;
    home->mirror = twin->disk;
    home->mirror_start = with_labels ? 0 : LOG_OFFSET;
    home->mirror_end = with_labels ? UINT64_MAX : geometry_label_offset(1, home->info.stamp.size);
}

void twins_unlink(struct array *array)
{
    for (struct twin *twin = array->membership->twins; twin < array->membership->twins + array->m;
         twin++) {
        if (!twin->disk)
            continue;
        twin_set(array, twin, TWIN_BEHIND, "has yet to be made");
        twin->ran_alone = twin->labelled = twin->unsettled = false;
    }
}

bool twins_drop_failed(struct array *array)
{
    bool any = false;

    FOR_EACH_HOME (array, member) {
        struct twin *twin = own_twin(array, member);

        if (!twin || !member->home->mirror || !twin->disk->mirror_error)
            continue;
        twin_set(array, twin, TWIN_UNUSABLE, "has failed: %s", strerror(-twin->disk->mirror_error));
        any = true;
    }
    return any;
}

void twins_note(struct array *array)
{
    array->membership->written_tokens[0] = array->label->token;
    array->membership->written_tokens[1] = array->label->previous_token;
    FOR_EACH_HOME (array, member) {
        struct twin *twin = own_twin(array, member);
        struct meta_copy *copy = &own_entry(array, member)->meta_copy;

        if (!twin) {
            *copy = (struct meta_copy){0};
            continue;
        }
        if (!member->active && member->home->mirror)
            twin_set(array, twin, TWIN_BEHIND, "is out of date");
        if (twin_in_step(array, member))
            copy->pairing = PAIRING_BOTH;
        else if (copy->pairing != PAIRING_UNPROVEN)
            copy->pairing = PAIRING_ALONE;

        const char *path = meta_path(array, member, true);

        /* A path where no file has been yet must not pass for one whose filesystem is missing. */
        if (copy->pairing == PAIRING_BOTH || !strcmp(path, member->home->path))
            snprintf(copy->path, sizeof copy->path, "%s", path);
    }
}

static void trade_places(struct array *array, unsigned r)
{
    struct disk *home = array->membership->metas[r];

    array->membership->metas[r] = array->membership->twins[r].disk;
    array->membership->twins[r].disk = home;
}

static unsigned valid_copies(const struct site *site)
{
    return (site->labels.verdict[0] == LABEL_VALID) + (site->labels.verdict[1] == LABEL_VALID);
}

/* How sure it is, before any label has been chosen, that this is a home of ours. */
static unsigned standing(const struct array *array, const struct site *site)
{
    const struct label *label = site->labels.newest;

    if (labels_too_new(&site->labels))
        return 4;
    if (!label || label->self == SELF_SPARE)
        return 0;
    if (array->view->known && !memcmp(label->uuid, array->membership->known_uuid, UUID_BYTES))
        return 3;
    return strcmp(label->name, array->spec.name) ? 1 : 2;
}

static bool is_better(const struct array *array, const struct site *a, const struct site *b)
{
    const struct label *own = a->labels.newest, *other = b->labels.newest;

    if (!own || !other || !same_array(own, other) || own->self != other->self)
        return standing(array, a) > standing(array, b);
    if (label_newer(own, other) || label_newer(other, own))
        return label_newer(own, other);
    return valid_copies(a) > valid_copies(b);
}

static void read_twin(struct array *array, const struct twin *twin, struct site *site)
{
    *site = (struct site){.disk = twin->disk, .error = path_open(array, twin->disk)};
    if (!site->error)
        site->error = labels_read(array->env, site->disk, &site->labels);
}

void twin_choose_home(struct array *array, struct site *site)
{
    unsigned r = site->path - array->first_home;
    struct site other;

    if (r >= array->m || !array->membership->twins[r].disk)
        return;
    read_twin(array, &array->membership->twins[r], &other);
    other.path = site->path;
    if (is_better(array, &other, site)) {
        free(site->labels.newest);
        *site = other;
        trade_places(array, r);
    } else {
        free(other.labels.newest);
    }
}

/* Only of two files that are as good does the one that was the home stay so. */
bool twins_replace_unwritable(struct array *array, const struct finding *finding)
{
    bool any = false;

    for (unsigned r = 0; !array->view->halted && r < array->m; r++) {
        if (!array->membership->twins[r].disk || !finding->sites[r].unwritable)
            continue;
        trade_places(array, r);
        any = true;
    }
    return any;
}

/* A power cut can keep one write of the labels from the twin, but then no write has followed. */
static bool is_in_step(const struct array *array, const struct member *member,
                       const struct site *site)
{
    const struct label *label = array->label, *own = site->labels.newest;

    return entry_of(array, member)->meta_copy.pairing == PAIRING_BOTH &&
           label_keeps_up(own, label) && own->sequence + 1 >= label->sequence &&
           site->disk->info.stamp.size == member->home->info.stamp.size;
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
    struct twin *twin = own_twin(array, member);
    struct site site;

    read_twin(array, twin, &site);

    const struct label *own = site.labels.newest;

    twin->labelled = own && same_array(own, array->label) && own->self == member->column;
    twin->ran_alone = twin->labelled && !label_keeps_up(own, array->label) &&
                      own->entries[own->self].meta_copy.pairing >= PAIRING_ALONE;
    if (site.error == -ENOENT)
        twin_set(array, twin, TWIN_ABSENT, "is absent");
    else if (site.error)
        twin_set(array, twin, TWIN_UNUSABLE, "cannot be read: %s", disk_open_failure(site.error));
    else if (!twin->disk->info.can.resize || !member->home->info.can.resize)
        twin_set(array, twin, TWIN_UNUSABLE, "cannot be used: both must be files, not devices");
    else if (twin->labelled && may_be_in_step &&
             (array->view->locked_out || is_in_step(array, member, &site)))
        twin_set(array, twin, TWIN_IN_STEP, "%s",
                 valid_copies(&site) < 2 && !array->view->locked_out ? "has a damaged label" : "");
    else if (twin->labelled)
        twin_set(array, twin, TWIN_BEHIND, "is out of date");
    else if (!own && !labels_too_new(&site.labels) && was_begun(array, member, twin->disk))
        twin_set(array, twin, TWIN_BEHIND, "was not finished");
    else if (!own && disk_is_blank(array->env, twin->disk) == 1)
        twin_set(array, twin, TWIN_BLANK, "is blank");
    else
        twin_set(array, twin, TWIN_FOREIGN, "%s",
                 own ? "belongs to another member or array" : "has no label, and is not blank");
    free(site.labels.newest);
}

void twin_examine(struct array *array, const struct member *member)
{
    judge(array, member, false);
}

void twins_admit(struct array *array)
{
    FOR_EACH_HOME (array, member) {
        struct twin *twin = own_twin(array, member);

        if (!twin && member->active)
            twin_give_up_proof(array, member);
        if (!twin || !member->active)
            continue;
        judge(array, member, true);
        if (twin->state != TWIN_IN_STEP || array->view->read_only || array->view->locked_out)
            continue;

        int result = path_lock(twin->disk);

        if (result) {
            twin_set(array, twin, TWIN_UNUSABLE, "cannot be written to: %s", strerror(-result));
            continue;
        }
        twin_link(member, twin, true);
        twin->unsettled = array->label->live || array->label->job;
        member->home->mirror_stands_in = !twin->unsettled;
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
 * undo later writes. Another home that is current would know.
 */
void twins_refuse_doubtful(struct array *array)
{
    FOR_EACH_HOME (array, member) {
        const struct twin *twin = twin_of(array, member);
        uint32_t pairing = entry_of(array, member)->meta_copy.pairing;

        if (!twin || !member->active || homes_count(array, member->home))
            continue;
        if (twin->ran_alone && pairing >= PAIRING_ALONE)
            array_halt_with(array, advise(array, ADVISE_DROP_OLDER_META_FILE, NULL),
                            "the meta files %s and %s have each been used without the other",
                            member->home->path, twin->disk->path);
        else if (twin_is_doubted(array, member) &&
                 (twin->seen_newer || (array->label->live && !wrote_label(array))))
            array_halt_with(array, advise(array, ADVISE_RETURN_META_FILE, NULL),
                            "%s %s, and %s may be out of date", twin->disk->path, twin->detail,
                            member->home->path);
    }
}

/* The twin's key may also have been taken out of the configuration. */
static bool lacks_its_twin(const struct array *array, const struct member *member)
{
    const struct twin *twin = twin_of(array, member);

    return member->active && entry_of(array, member)->meta_copy.pairing == PAIRING_BOTH &&
           (!twin || (!twin->labelled && twin->state != TWIN_BEHIND));
}

bool twin_is_doubted(const struct array *array, const struct member *member)
{
    return twin_of(array, member) && !array->membership->waivers.twins &&
           lacks_its_twin(array, member);
}

/* The state folder cannot vouch for such a file: the other may have been used on another system. */
static bool may_be_outdated(const struct array *array, const struct member *member)
{
    return lacks_its_twin(array, member) && !homes_count(array, member->home) &&
           !wrote_label(array);
}

void twins_note_unproven(struct array *array)
{
    FOR_EACH_HOME (array, member)
        if (may_be_outdated(array, member))
            own_entry(array, member)->meta_copy.pairing = PAIRING_UNPROVEN;
}

void twin_give_up_proof(struct array *array, const struct member *member)
{
    if (entry_of(array, member)->meta_copy.pairing != PAIRING_UNPROVEN &&
        !may_be_outdated(array, member))
        return;
    member_change(array, member, ON_UNPROVEN);
    label_note_job_row(array, 0);
}

void twins_look(struct array *array)
{
    FOR_EACH_HOME (array, member) {
        struct twin *twin = own_twin(array, member);
        struct disk_info now;

        if (!twin || !member->active || array->view->halted)
            continue;

        bool linked = member->home->mirror;

        if (linked && !disk_look(twin->disk, &now) && same_disk(&now, &twin->disk->info) &&
            now.stamp.size == member->home->info.stamp.size)
            continue;
        if (linked) {
            twin_set(array, twin, TWIN_ABSENT, "is absent");
            labels_advance(array);
        }
        twin_examine(array, member);
    }
}
