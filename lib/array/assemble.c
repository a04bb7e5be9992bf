#include "array/assemble.h"

#include "array/blank.h"
#include "array/find.h"
#include "array/identify.h"
#include "array/member.h"
#include "array/redo.h"
#include "array/tally.h"

#include <errno.h>
#include <inttypes.h>

static void reset_members(struct array *array)
{
    for (unsigned c = 0; c < array->columns; c++) {
        struct member *member = &array->members[c];

        *member = (struct member){.column = c, .disk = array->disks[c], .holds = -1};
        member_name(array->k, c, member->name, sizeof member->name);
        if (c >= array->k)
            member->home = array->metas[c - array->k] ? array->metas[c - array->k] : member->disk;
    }
}

void assemble_reset(struct array *array)
{
    reset_members(array);
    free(array->label);
    free(array->logged);
    array->label = NULL;
    array->logged = NULL;
    tally_clear(&array->tally);
    array->halted = array->locked_out = array->writing = array->dropped = array->zones_dirty =
        false;
    array->labels_agree = true;
}

static void set_missing(struct member *member, const struct disk *disk, int error)
{
    const char *what = disk == member->disk ? "" : "its meta file: ";

    if (error == -ETIMEDOUT)
        member_set(member, MEMBER_FAILED, "%sdoes not answer within io_timeout", what);
    else
        member_set(member, MEMBER_MISSING, "%s%s", what, strerror(-error));
}

static void halt_locked_out(struct array *array, const struct disk *disk)
{
    array->locked_out = true;
    array_halt(array, OUTCOME_FAILED,
               "array %s is in use: another process has locked %s; wait for it, or stop it",
               array->spec.name, disk->path);
}

/* Returns true if it took a new lock, since labels read without one may be out of date. */
static bool lock_homes(struct array *array, struct finding *finding)
{
    bool took = false;

    for (struct site *site = finding->sites; site < finding->sites + array->m; site++) {
        if (!same_array(site->labels.newest, finding->label) || site->disk->writable)
            continue;

        int result = path_lock(site->disk);

        took |= result == 0;
        site->unwritable = result;
        site->error = result ? disk_open(site->disk, OPEN_READ) : 0;
        if (result == -EBUSY) {
            halt_locked_out(array, site->disk);
            return false;
        }
    }
    return took;
}

static void describe_stranger(struct array *array, struct member *member, const struct site *site)
{
    const char *what = member->home == member->disk ? "" : "its meta file ";
    const struct label *label = site->labels.newest;

    if (site->labels.verdict[0] == LABEL_TOO_NEW || site->labels.verdict[1] == LABEL_TOO_NEW) {
        member_set(member, MEMBER_FOREIGN, "%swas labelled by a newer gpuraid", what);
        array_halt(array, OUTCOME_FAILED,
                   "%s (%s) was labelled by a newer version of gpuraid; use that version",
                   member->name, site->disk->path);
    } else if (same_array(label, array->label)) {
        member_set(member, MEMBER_FOREIGN, "%sis another copy of parity%u", what,
                   label->self - label->k + 1);
    } else if (label) {
        member_set(member, MEMBER_FOREIGN, "%sbelongs to another array, named %s", what,
                   label->name);
    } else if (disk_is_blank(array->env, site->disk) == 1) {
        member->blank = true;
        member_set(member, array->label ? MEMBER_FOREIGN : MEMBER_MISSING, "%sis blank", what);
    } else {
        member_set(member, MEMBER_FOREIGN, "%shas no label of ours, and is not blank", what);
    }
}

static void halt_split(struct array *array, const struct member *member, const struct label *own)
{
    const struct member *leader = &array->members[array->label->self];
    const struct member *later = own->last_sync > array->label->last_sync ? member : leader;

    array_halt(
        array, OUTCOME_FAILED,
        "array %s is split: %s and %s have each been used without the other. %s%s Choose the side "
        "to give up, and run gpuraid rebuild %s with --wipe for each of its parity members",
        array->spec.name, leader->name, member->name,
        own->last_sync == array->label->last_sync ? "Neither" : later->name, " has the later sync.",
        array->spec.name);
}

/* A file that has lost no more than the end of its second table is extended before any write. */
static bool is_usable(struct array *array, struct member *member, const struct site *site)
{
    const struct entry *entry = entry_of(array, member);
    uint64_t need = site->disk->info.is_file ? geometry_page_offset(array->label, entry, 1, 0)
                                             : geometry_home_bytes(array->label, entry);

    if (site->unwritable && !array->locked_out)
        member_set(member, MEMBER_FAILED, "cannot be opened for writing: %s",
                   strerror(-site->unwritable));
    else if (site->disk->info.stamp.size < need)
        member_set(member, MEMBER_FAILED, "has been cut short: it needs %" PRIu64 " bytes",
                   geometry_home_bytes(array->label, entry));
    return member->state == MEMBER_OK;
}

static void admit_home(struct array *array, struct member *member, const struct site *site)
{
    const struct label *own = site->labels.newest;
    const struct entry *entry = entry_of(array, member);

    member->labelled = true;
    member->older_label = site->labels.older;
    member->bad_labels =
        (site->labels.verdict[0] != LABEL_VALID) + (site->labels.verdict[1] != LABEL_VALID);
    member->current =
        own->token == array->label->token || own->token == array->label->previous_token;
    if (!member->current && may_speak(array, own) && own->generation > entry->generation + 1 &&
        own->edition != array->label->edition)
        halt_split(array, member, own);
    if (member->current && !is_usable(array, member, site)) {
        member->current = false;
        return;
    }
    member->active = member->current && entry->flags & ENTRY_HOLDS_RECORDS;
    array->labels_agree &= !member->current || own->token == array->label->token;
    if (entry->state == ENTRY_REBUILDING)
        member_set(member, MEMBER_REBUILDING, "its rebuild has not finished");
    else if (entry->state == ENTRY_FAILED)
        member_set(member, MEMBER_FAILED, "was taken out");
    else if (entry->state == ENTRY_STALE || !member->active)
        member_set(member, MEMBER_STALE, "has missed writes to the array");
}

/* The newest site with the member's label. Meta files and whole members cannot trade places. */
static int site_by_label(const struct array *array, const struct finding *finding, unsigned r)
{
    int best = -1;

    for (unsigned s = 0; s < array->m; s++) {
        const struct label *label = finding->sites[s].labels.newest;

        if (!finding->sites[s].error && same_array(label, array->label) &&
            label->self == array->k + r && !array->metas[s] == !array->metas[r] &&
            (best < 0 || label_newer(label, finding->sites[best].labels.newest)))
            best = (int)s;
    }
    return best;
}

/* Labels decide first. The other members keep their own paths where those are still free. */
static void assign_homes(struct array *array, const struct finding *finding)
{
    int chosen[MAX_PARITY] = {0};
    bool taken[MAX_PARITY] = {0};

    for (unsigned r = 0; r < array->m; r++)
        if ((chosen[r] = site_by_label(array, finding, r)) >= 0)
            taken[chosen[r]] = true;
    for (unsigned r = 0; r < array->m; r++) {
        struct member *member = &array->members[array->k + r];
        unsigned s = chosen[r] >= 0 ? (unsigned)chosen[r] : r;

        /* Another member is at its path: follow the chain to the path that was given up. */
        while (chosen[r] < 0 && taken[s])
            for (unsigned other = 0; other < array->m; other++)
                if (chosen[other] == (int)s) {
                    s = other;
                    break;
                }
        member->home = finding->sites[s].disk;
        if (!array->metas[r])
            member->disk = member->home;
        if (chosen[r] >= 0)
            admit_home(array, member, &finding->sites[s]);
        else if (finding->sites[s].error)
            set_missing(member, member->home, finding->sites[s].error);
        else
            describe_stranger(array, member, &finding->sites[s]);
        if (!array->metas[r]) {
            member->readable = !finding->sites[s].error;
            member->identified = member->labelled;
        }
    }
}

static void admit_unlabelled(struct array *array)
{
    FOR_EACH_MEMBER (array, member) {
        int error = array->open_error[member->column];

        if (member->home == member->disk)
            continue;
        member->readable = !error;
        if (error)
            set_missing(member, member->disk, error);
        else
            member->stamp = member->disk->info.stamp;
        if (array->label && is_data(array, member)) {
            member->extent = entry_of(array, member)->size;
            member->trust = error ? TRUST_UNKNOWN : member_trust(array, member);
        }
    }
}

static void adopt(struct array *array, const struct finding *finding)
{
    const struct label *label = finding->label;

    if (finding->tie) {
        array_halt(array, OUTCOME_FAILED,
                   "the parity members of %s carry the labels of different arrays with the same "
                   "members; run gpuraid examine on each, and take away the one that is not wanted",
                   array->spec.name);
    } else if (label && spec_contradiction(&array->spec, label, &array->fault)) {
        array->halted = true;
    } else if (label) {
        array->label = label_new(label->k, label->m);
        memcpy(array->label, label, sizeof *label + array->columns * sizeof(struct entry));
    }
}

static void lock_bare_parity(struct array *array)
{
    FOR_EACH_PARITY (array, member) {
        if (array->halted || member->home == member->disk || !member->identified)
            continue;

        int result = path_lock(member->disk);

        if (result == -EBUSY)
            halt_locked_out(array, member->disk);
        else if (result)
            member_set(member, MEMBER_FAILED, "cannot be opened for writing: %s",
                       strerror(-result));
        if (result)
            member->readable = disk_open(member->disk, OPEN_READ) == 0;
    }
}

/* The label was taken on its name alone, and every data member that could speak denies it. */
static bool data_disowns(const struct array *array)
{
    bool denied = false;

    FOR_EACH_DATA (array, member) {
        if (member->identified)
            return false;
        denied |= member->readable && !member->blank;
    }
    return denied;
}

/* Links can be changed after the configuration was checked. */
static void refuse_aliases(struct array *array)
{
    FOR_EACH_PARITY (array, member)
        FOR_EACH_MEMBER (array, other)
            if (other != member && member->readable && other->readable &&
                same_disk(&member->disk->info, &other->disk->info))
                array_halt(array, OUTCOME_FAILED,
                           "%s (%s) is the same disk as %s; give each its own", member->name,
                           member->disk->path, other->name);
}

static void check_members(struct array *array)
{
    const struct member *leader = &array->members[array->label->self];
    bool records = false;

    FOR_EACH_PARITY (array, member)
        records |= member->active;
    if (!records) {
        array_halt(array, OUTCOME_FAILED,
                   "no parity member of %s that has the checksums can be used (%s: %s); put that "
                   "right or reconnect another, or if all are gone for good, create the array anew",
                   array->spec.name, leader->name, leader->detail);
        return;
    }
    refuse_aliases(array);
    redo_find(array);
    identify_members(array);
    lock_bare_parity(array);
    tally_take(array, &array->tally);
}

static void place_members(struct array *array, const struct finding *finding)
{
    assign_homes(array, finding);
    admit_unlabelled(array);
    if (array->label)
        check_members(array);
    else
        identify_strays(array);
}

/* Gives up the locks on whatever has turned out not to be ours. */
static void unlock_strangers(struct array *array)
{
    FOR_EACH_MEMBER (array, member) {
        if (member->home && !member->labelled && member->home->open && member->home->writable)
            disk_open(member->home, OPEN_READ);
        if (!member->identified && member->disk->open && member->disk->writable)
            disk_open(member->disk, OPEN_READ);
    }
}

void assemble(struct array *array)
{
    struct finding finding;

    assemble_reset(array);
    find_labels(array, &finding);
    if (lock_homes(array, &finding)) {
        finding_clear(&finding);
        find_labels(array, &finding);
        if (lock_homes(array, &finding))
            array_halt(array, OUTCOME_FAILED, "the members of %s are coming and going; try again",
                       array->spec.name);
    }
    reset_members(array); /* a disk that hung has been replaced */
    adopt(array, &finding);
    place_members(array, &finding);
    if (array->label && finding.by_name_only && data_disowns(array)) {
        assemble_reset(array);
        place_members(array, &finding);
    }
    finding_clear(&finding);
    unlock_strangers(array);
    if (array->label) {
        array->known = true;
        memcpy(array->known_uuid, array->label->uuid, UUID_BYTES);
    }
}

void assemble_release(struct array *array)
{
    FOR_EACH_MEMBER (array, member) {
        if (member->disk->open &&
            (is_data(array, member) || !member->disk->writable || !member->identified))
            disk_close(member->disk);
        if (member->home && member->home->open && (!member->home->writable || !member->labelled))
            disk_close(member->home);
    }
}

/* What a killed process wrote can be read, but may not be durable: not even the newer label. */
static int make_homes_sound(struct array *array)
{
    struct faults faults = {0};

    FOR_EACH_PARITY (array, member) {
        uint64_t need = geometry_home_bytes(array->label, entry_of(array, member));
        int *result = &faults.home[member->column - array->k];

        if (!member->active || member->home->info.stamp.size >= need)
            continue;
        *result = disk_truncate(member->home, need);
        if (!*result)
            *result = disk_stat(member->home);
    }
    faults_flush(array, &faults);
    return faults_settle(array, &faults);
}

int assemble_begin_writes(struct array *array)
{
    if (array->writing)
        return array->halted ? -1 : 0;
    array->writing = true;
    memcpy(array->label->name, array->spec.name, sizeof array->label->name);
    FOR_EACH_MEMBER (array, member) {
        struct entry *entry = entry_of(array, member);

        if (member->state == MEMBER_OK)
            member_note_paths(array, member);
        if (is_data(array, member))
            continue;
        if (!member->active)
            entry->flags &= ~ENTRY_HOLDS_RECORDS;
        if (member->state != MEMBER_OK && entry->state == ENTRY_OK)
            entry->state = ENTRY_STALE;
    }
    if (make_homes_sound(array) || labels_advance(array))
        return -1;
    return array->logged ? redo_recover(array) : 0;
}
