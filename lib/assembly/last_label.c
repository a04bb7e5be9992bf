/*
 * Once the key of an array's only parity member names a new disk, no configured path leads to a
 * label. A move begins by giving the new disk a spare's label, which has every last path. Until
 * then, only the state folder knows where the old disk is.
 */
#include "assembly/last_label.h"

#include "membership/blank.h"
#include "membership/former.h"
#include "policy/seen.h"

/* With no path left in common, the section describes another array of the same name. */
static bool fits(const struct array *array, const struct label *label)
{
    struct error unused;
    bool shares_path = false;

    if (!label || strcmp(label->name, array->spec.name) != 0 ||
        spec_contradiction(&array->listed, label, &unused))
        return false;
    for (unsigned c = 0; c < label->k + label->m; c++)
        shares_path |= *label->entries[c].path && path_is_configured(array, label->entries[c].path);
    return shares_path;
}

static struct label *label_at(struct array *array, const char *path)
{
    struct disk *disk = disk_new(&array->env->io, path, NULL);
    struct labels labels = {0};

    if (!disk_open(disk, OPEN_READ))
        labels_read(array->env, disk, &labels);
    disk_free(disk);
    if (fits(array, labels.newest))
        return labels.newest;
    free(labels.newest);
    return NULL;
}

struct label *last_label_find(struct array *array, const struct finding *finding, bool unlisted_too)
{
    for (unsigned r = 0; r < array->paths - array->first_metadev; r++)
        if (fits(array, finding->candidates[r].labels.newest))
            return label_copy(finding->candidates[r].labels.newest);
    if (!unlisted_too)
        return NULL;

    struct sightings *seen = seen_recall_paths(array);
    struct label *label = NULL;

    for (unsigned i = 0; !label && i < seen->count; i++)
        if (!path_is_configured(array, seen->items[i].path))
            label = label_at(array, seen->items[i].path);
    free(seen);
    return label;
}

bool last_label_is_unrivalled(const struct array *array)
{
    if (!array->layout->bare_data)
        return false;
    FOR_EACH_METADEV (array, member)
        if (member->metadev != member->disk || !member->readable ||
            disk_is_blank(array->env, member->disk) != 1)
            return false;
    return true;
}

bool last_label_was_seen(struct array *array, const struct label *label)
{
    struct sightings *seen = seen_recall_paths(array);
    bool all = true;

    FOR_EACH_MEMBER (array, member) {
        const struct entry *entry = &label->entries[member->index];

        all &= entry->state != ENTRY_OK || entry->flags & ENTRY_RETIRED ||
               sighting_of(seen, entry->path);
    }
    free(seen);
    return all;
}
