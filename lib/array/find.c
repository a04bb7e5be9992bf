#include "array/find.h"

#include "array/member.h"
#include "base/parallel.h"

#include <errno.h>

int path_open(struct array *array, struct disk **disk, unsigned column)
{
    struct disk *old = *disk;
    struct disk_info now;

    if (old->dead && old->in_flight)
        return -ETIMEDOUT;
    if (old->dead) {
        *disk = disk_new(&array->env->io, old->path, &array->counters[column]);
        disk_free(old);
    } else if (old->open && old->writable && !disk_look(old, &now) && same_disk(&now, &old->info) &&
               !disk_stat(old) && disk_answers(array, old)) {
        return 0; /* one that went away and came back has the same name, but a dead descriptor */
    }
    return disk_open(*disk, OPEN_READ);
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

bool same_array(const struct label *a, const struct label *b)
{
    return a && b && memcmp(a->uuid, b->uuid, UUID_BYTES) == 0;
}

const char *spec_contradiction(const struct array_spec *spec, const struct label *label,
                               struct error *error)
{
    const char *next = "put the file back as it was (gpuraid examine prints the section), or "
                       "destroy the array and create it anew";

    if (spec->k != label->k || spec->m != label->m) {
        error_set(error, OUTCOME_USAGE,
                  "array %s lists %u data and %u parity members, but its labels say %u and %u; %s",
                  spec->name, spec->k, spec->m, label->k, label->m, next);
        return spec->k != label->k ? "data" : "parity";
    }
    if (spec->block_size != label->block_size) {
        error_set(error, OUTCOME_USAGE, "array %s has block_size %u, but its labels say %u; %s",
                  spec->name, spec->block_size, label->block_size, next);
        return "block_size";
    }
    for (unsigned r = 0; r < spec->m; r++) {
        if (!spec->meta[r] == !(label->entries[spec->k + r].flags & ENTRY_HAS_META))
            continue;
        error_set(error, OUTCOME_USAGE, "array %s was created %s meta%u; %s", spec->name,
                  spec->meta[r] ? "without" : "with", r + 1, next);
        return "meta";
    }
    return NULL;
}

struct search {
    struct array *array;
    struct finding *finding;
};

static void open_column(void *arg, unsigned column)
{
    struct search *search = arg;
    struct array *array = search->array;
    int result = path_open(array, &array->disks[column], column);

    array->open_error[column] = result;
    if (column < array->k)
        return;

    unsigned r = column - array->k;
    struct site *site = &search->finding->sites[r];

    site->error = array->metas[r] ? path_open(array, &array->metas[r], column) : result;
    site->disk = array->metas[r] ? array->metas[r] : array->disks[column];
    if (!site->error)
        site->error = labels_read(array->env, site->disk, &site->labels);
}

/* How many of the configured data members the label knows, by path or by inode. */
static unsigned known_data(const struct array *array, const struct label *label)
{
    unsigned count = 0;

    for (unsigned c = 0; c < array->k; c++) {
        const struct disk *disk = array->disks[c];
        bool known = false;

        for (const struct entry *entry = label->entries; entry < label->entries + label->k; entry++)
            known |= strcmp(entry->path, disk->path) == 0 ||
                     (!array->open_error[c] && entry->stamp.birth &&
                      entry->stamp.birth == disk->info.stamp.birth &&
                      entry->stamp.inode == disk->info.stamp.inode);
        count += known;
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
    unsigned homes = 0;

    if (array->known && memcmp(array->known_uuid, label->uuid, UUID_BYTES) == 0)
        return UINT_MAX;
    if (!named && 2 * data <= label->k)
        return 0;
    if (!data && (!label->recorded_rows || spec_contradiction(&array->spec, label, &unused)))
        return 0;
    for (unsigned r = 0; r < array->m; r++)
        homes += same_array(label, finding->sites[r].labels.newest);
    return (data * 2 + named) * (MAX_PARITY + 1) + homes;
}

bool may_speak(const struct array *array, const struct label *label)
{
    return label->entries[label->self].flags & ENTRY_HOLDS_RECORDS &&
           !(array->disowned && array->disowned[label->self]);
}

static bool outranks(const struct array *array, const struct label *a, const struct label *b)
{
    return may_speak(array, a) != may_speak(array, b) ? may_speak(array, a) : label_newer(a, b);
}

static void choose(const struct array *array, struct finding *finding)
{
    unsigned best = 0;

    for (unsigned r = 0; r < array->m; r++) {
        const struct label *label = finding->sites[r].labels.newest;
        unsigned strength = label ? claim(array, finding, label) : 0;

        if (strength > best) {
            best = strength;
            finding->label = label;
            finding->tie = false;
        } else if (strength && strength == best && !same_array(label, finding->label)) {
            finding->tie = true;
        }
    }
    for (unsigned r = 0; r < array->m; r++) {
        const struct label *label = finding->sites[r].labels.newest;

        if (same_array(label, finding->label) && outranks(array, label, finding->label))
            finding->label = label;
    }
    finding->by_name_only =
        finding->label && best != UINT_MAX && !known_data(array, finding->label);
}

void find_labels(struct array *array, struct finding *finding)
{
    struct search search = {array, finding};

    *finding = (struct finding){0};
    parallel(array->loop, array->columns, open_column, &search);
    choose(array, finding);
}

void finding_clear(struct finding *finding)
{
    for (unsigned r = 0; r < MAX_PARITY; r++)
        free(finding->sites[r].labels.newest);
    *finding = (struct finding){0};
}
