#include "membership/listed.h"

#include "runtime/util.h"

#include <strings.h>

static char no_path[] = "";

static struct array_spec spec_of_shape(const struct array_spec *listed, const struct label *label,
                                       bool grown)
{
    struct array_spec spec = *listed;

    spec.k = grown ? MAX(listed->k, label->k) : label->k;
    spec.m = grown ? listed->m : label->m;
    if (!layout_of(listed->layout)->bare_data) {
        spec.spares += listed->k + listed->m - spec.k - spec.m;
        return spec;
    }
    for (unsigned c = 0; c < spec.k; c++) {
        bool retired = c < label->k && label->entries[c].flags & ENTRY_RETIRED;

        if (retired &&
            (!grown || c >= listed->k || !strcmp(listed->path[c], label->entries[c].path)))
            spec.path[c] = no_path;
    }
    memcpy(spec.path + spec.k, listed->path + listed->k, spec.m * sizeof *spec.path);
    return spec;
}

struct array_spec spec_within(const struct array_spec *listed, const struct label *label)
{
    return spec_of_shape(listed, label, false);
}

struct array_spec spec_grown(const struct array_spec *listed, const struct label *label)
{
    return spec_of_shape(listed, label, true);
}

bool array_needs_fitting(const struct array *array, const struct label *label)
{
    struct error unused;

    if (!label || spec_contradiction(&array->listed, label, &unused))
        return false;

    struct array_spec within = spec_within(&array->listed, label);

    return !spec_same_members(&array->spec, &within);
}

/* After a spare has taken over, another disk's key is on standby too. The last keys are the new. */
bool member_waits(const struct array *array, const struct member *member)
{
    unsigned disks = array->listed.k + array->listed.m, later = 0;

    if (member->index < array->columns || member->path >= disks)
        return false;
    FOR_EACH_STANDBY (array, other)
        later += other->path > member->path && other->path < disks;
    return array->columns + later < disks;
}

unsigned key_number(const struct array_spec *spec, unsigned path)
{
    return layout_of(spec->layout)->bare_data && path >= spec->k ? MAX_DATA + path - spec->k : path;
}

int listed_path_of(const struct array *array, const char *name)
{
    const struct array_spec *listed = &array->listed;
    char key[sizeof array->members->name];

    for (unsigned path = 0; path < listed->k + listed->m + listed->spares; path++) {
        spec_key(listed->layout, listed->k, listed->m, path, key, sizeof key);
        if (*listed->path[path] && !strcasecmp(key, name))
            return (int)path;
    }
    return -1;
}
