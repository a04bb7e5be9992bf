#include "membership/find.h"

#include "layout/geometry.h"
#include "membership/member.h"
#include "membership/private.h"

#include <errno.h>
#include <limits.h>

int path_open(struct array *array, struct disk *disk)
{
    struct disk_info now;

    if (!disk_revive(disk))
        return -ETIMEDOUT;

    /* One that went away and came back has the same name, but a dead descriptor. */
    if (disk->open && disk->writable && !disk_look(disk, &now) && same_disk(&now, &disk->info) &&
        !disk_stat_writable(disk) && disk_answers(array, disk))
        return 0;
    return disk_open(disk, OPEN_READ);
}

int path_lock(struct disk *disk)
{
    struct disk_info before = disk->info;

    if (disk->open && disk->writable)
        return 0;

    int result = disk_open(disk, OPEN_WRITE);

    if (!result && !same_disk(&before, &disk->info)) {
        disk_close(disk);
        return -ESTALE;
    }
    return result;
}

bool path_halts(struct array *array, const struct disk *disk, int error)
{
    if (error == -EPROTECTED)
        array_halt(array, OUTCOME_FAILED, "%s %s", disk->path, disk_open_failure(error));
    else if (is_host_error(error))
        array_halt(array, OUTCOME_FAILED,
                   "cannot open %s: %s. The disk is not at fault; raise the limit on open files or "
                   "memory, and try again",
                   disk->path, strerror(-error));
    return is_host_error(error);
}

bool same_array(const struct label *a, const struct label *b)
{
    return a && b && memcmp(a->uuid, b->uuid, UUID_BYTES) == 0;
}

struct search {
    struct array *array;
    struct finding *finding;
};

void candidate_read(struct array *array, struct candidate *candidate, unsigned path)
{
    struct disk *meta = array->membership->metas[path - array->first_metadev];

    *candidate =
        (struct candidate){.disk = meta ? meta : array->membership->disks[path], .path = path};
    candidate->error = path_open(array, candidate->disk);
    if (!candidate->error)
        candidate->error = labels_read(array->env, candidate->disk, &candidate->labels);
}

void candidate_recast(const struct array *array, struct candidate *candidate)
{
    struct label *own = candidate->labels.newest;

    if (!same_array(own, array->label) || (own->k == array->k && own->m == array->m))
        return;
    candidate->labels.newest = label_recast(own, array->k, array->m);
    free(own);
}

static void open_path(void *arg, unsigned path)
{
    struct search *search = arg;
    struct array *array = search->array;

    if (path < array->first_metadev || array->membership->metas[path - array->first_metadev])
        array->membership->open_error[path] = path_open(array, array->membership->disks[path]);
    if (path < array->first_metadev)
        return;
    candidate_read(array, &search->finding->candidates[path - array->first_metadev], path);
    mirror_choose_metadev(array, &search->finding->candidates[path - array->first_metadev]);
}

static unsigned candidate_count(const struct array *array)
{
    return array->paths - array->first_metadev;
}

/* How many of the configured data members the label knows, by path or by inode, or as a half copy.
 */
static unsigned known_data(const struct array *array, const struct label *label)
{
    unsigned count = 0;

    for (unsigned c = 0; c < (array->first_metadev ?: array->paths); c++) {
        const struct disk *disk = array->membership->disks[c];
        bool known = false;

        for (const struct entry *entry = label->entries; entry < label->entries + label->k; entry++)
            known |=
                strcmp(entry->path, disk->path) == 0 ||
                (!array->membership->open_error[c] && entry->stamp.birth &&
                 disk_is(&disk->info, entry->stamp.inode, entry->stamp.birth)) ||
                (!array->membership->open_error[c] && entry->half_copy.path_sum &&
                 disk_may_have_been(&disk->info, entry->half_copy.inode, entry->half_copy.birth));
        count += known && disk->path[0]; /* a retired key has no path */
    }
    return count;
}

/* 0 for a stranger. A name alone counts only if there are checksums to confirm it with. */
static unsigned claim(const struct array *array, const struct finding *finding,
                      const struct label *label)
{
    struct error unused;
    unsigned data = known_data(array, label);
    bool named = strcmp(label->name, array->spec.name) == 0;
    unsigned metadevs = 0;

    if (array->view->known && memcmp(array->membership->known_uuid, label->uuid, UUID_BYTES) == 0)
        return UINT_MAX;
    if (!named && 2 * data <= label->k)
        return 0;
    if (!data && ((!label->recorded_rows && array->layout->bare_data) ||
                  spec_contradiction(&array->listed, label, &unused)))
        return 0;
    for (unsigned r = 0; r < candidate_count(array); r++)
        metadevs += same_array(label, finding->candidates[r].labels.newest);
    return (data * 2 + named) * (MAX_PATHS + 1) + metadevs;
}

bool is_authoritative(const struct array *array, const struct candidate *candidate)
{
    const struct label *label = candidate->labels.newest;

    return label->entries[label->self].flags & ENTRY_HOLDS_RECORDS &&
           !(array->membership->waivers.metadevs &&
             array->membership->waivers
                 .metadevs[array->layout->interchangeable ? candidate->path : label->self]);
}

static bool is_newer(const struct array *array, const struct candidate *a,
                     const struct candidate *b)
{
    if (is_authoritative(array, a) != is_authoritative(array, b))
        return is_authoritative(array, a);
    return label_newer(a->labels.newest, b->labels.newest);
}

static bool has_member_label(const struct candidate *candidate)
{
    return candidate->labels.newest && candidate->labels.newest->self != SELF_SPARE;
}

static void choose(const struct array *array, struct finding *finding)
{
    const struct candidate *end = finding->candidates + candidate_count(array);
    const struct candidate *leader = NULL;
    unsigned best = 0;

    for (const struct candidate *candidate = finding->candidates; candidate < end; candidate++) {
        unsigned strength =
            has_member_label(candidate) ? claim(array, finding, candidate->labels.newest) : 0;

        if (strength > best) {
            best = strength;
            leader = candidate;
            finding->tie = false;
        } else if (strength && strength == best &&
                   !same_array(candidate->labels.newest, leader->labels.newest)) {
            finding->tie = true;
        }
    }
    if (!leader)
        return;
    for (const struct candidate *candidate = finding->candidates; candidate < end; candidate++)
        if (has_member_label(candidate) &&
            same_array(candidate->labels.newest, leader->labels.newest) &&
            is_newer(array, candidate, leader))
            leader = candidate;
    finding->label = leader->labels.newest;
    finding->by_name_only = best != UINT_MAX && !known_data(array, finding->label);
}

void find_labels(struct array *array, struct finding *finding)
{
    struct search search = {array, finding};

    *finding = (struct finding){0};
    parallel(array->loop, array->paths, open_path, &search);
    choose(array, finding);
}

void finding_renew(struct array *array, struct finding *finding)
{
    for (struct candidate *candidate = finding->candidates;
         candidate < finding->candidates + candidate_count(array); candidate++) {
        if (!candidate->read_unlocked)
            continue;
        free(candidate->labels.newest);
        candidate->error = labels_read(array->env, candidate->disk, &candidate->labels);
        candidate->read_unlocked = false;
    }
    finding->label = NULL;
    finding->tie = finding->by_name_only = false;
    choose(array, finding);
}

void finding_clear(struct finding *finding)
{
    for (unsigned r = 0; r < MAX_PATHS; r++)
        free(finding->candidates[r].labels.newest);
    *finding = (struct finding){0};
}

/* Once the array has gone on without that member, its disk is free to be used whole. */
static bool hides_member(const struct finding *finding, const struct labels *labels)
{
    const struct label *label = finding->label;

    return labels->placement == PLACEMENT_ELSEWHERE && label &&
           labels->end_self < label->k + label->m &&
           memcmp(label->uuid, labels->end_uuid, UUID_BYTES) == 0 &&
           label->entries[labels->end_self].state == ENTRY_OK;
}

const char *finding_contradiction(const struct array *array, const struct finding *finding,
                                  const struct label *last, struct error *error)
{
    const char *key =
        finding->label ? spec_contradiction(&array->listed, finding->label, error) : NULL;

    bool all_read = true;

    for (unsigned r = 0; r < candidate_count(array); r++)
        all_read &= !finding->candidates[r].error;
    if (!finding->label && all_read && spec_has_gap(&array->listed, last, error))
        key = "data";
    for (unsigned r = 0; !key && r < candidate_count(array); r++) {
        const struct candidate *candidate = &finding->candidates[r];

        if (!hides_member(finding, &candidate->labels))
            continue;
        key = "path";
        error_set(error, OUTCOME_USAGE, "%s (%s) %s", array->members[candidate->path].name,
                  candidate->disk->path, placement_cause(PLACEMENT_ELSEWHERE));
    }
    return key;
}
