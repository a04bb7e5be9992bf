#include "array/spec.h"

#include "array/assemble.h"
#include "array/status.h"

#include <strings.h>
#include <xxhash.h>

static char *copy_path(const char *path)
{
    return path ? must(strdup(path)) : NULL;
}

void spec_take(struct array *array, const struct array_spec *spec)
{
    array->spec = *spec;
    quote_for_shell(array->word, spec->name);
    array->k = spec->k;
    array->m = spec->m;
    array->columns = spec->k + spec->m;
    array->first_home = spec->layout == LAYOUT_STRIPED ? 0 : spec->k;
    array->paths = array->columns + spec->spares;
    memset(array->metas, 0, sizeof array->metas);
    for (unsigned c = 0; c < array->paths; c++) {
        array->spec.path[c] = copy_path(spec->path[c]);
        array->disks[c] = disk_new(&array->env->io, spec->path[c], &array->counters[c]);
    }
    array->twins = NEW(struct twin, array->m);
    for (unsigned r = 0; r < array->m; r++) {
        array->spec.meta_copy[r] = copy_path(spec->meta_copy[r]);
        if (spec->meta_copy[r])
            array->twins[r].disk = disk_new(&array->env->io, spec->meta_copy[r], NULL);
        array->spec.meta[r] = copy_path(spec->meta[r]);
        array->metas[r] =
            spec->meta[r] ? disk_new(&array->env->io, spec->meta[r], &array->counters[spec->k + r])
                          : NULL;
    }
    array->members = NEW(struct member, array->paths);
    array->zeros = NEW(uint8_t, spec->block_size);
    array->zero_sum = XXH3_64bits(array->zeros, spec->block_size);
    assemble_reset(array);
    json_decref(array->snapshot);
    array->snapshot = status_unknown(array);
    array->outcome = array->status_outcome = OUTCOME_FAILED;
    array->refusal.text[0] = '\0';
}

void spec_drop(struct array *array)
{
    for (unsigned c = 0; c < array->paths; c++) {
        disk_free(array->disks[c]);
        free(array->spec.path[c]);
    }
    for (unsigned r = 0; r < array->m; r++) {
        disk_free(array->metas[r]);
        disk_free(array->twins[r].disk);
        free(array->spec.meta[r]);
        free(array->spec.meta_copy[r]);
    }
    free(array->twins);
    free(array->members);
    free(array->zeros);
}

static bool same_path(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool spec_same_members(const struct array_spec *a, const struct array_spec *b)
{
    bool same = a->k == b->k && a->m == b->m && a->block_size == b->block_size &&
                a->layout == b->layout && a->spares == b->spares &&
                a->chunk_size == b->chunk_size && a->export == b->export &&
                a->no_copies == b->no_copies;

    for (unsigned c = 0; same && c < a->k + a->m + a->spares; c++)
        same = same_path(a->path[c], b->path[c]) &&
               (c >= a->m ||
                (same_path(a->meta[c], b->meta[c]) && same_path(a->meta_copy[c], b->meta_copy[c])));
    return same;
}

const char *spec_contradiction(const struct array_spec *spec, const struct label *label,
                               struct error *error)
{
    const char *next = "put the file back as it was (gpuraid examine prints the section), or "
                       "destroy the array and create it anew";

    if (spec->layout != label->layout ||
        (spec->layout == LAYOUT_STRIPED && spec->chunk_size != label->chunk_size)) {
        error_set(error, OUTCOME_USAGE,
                  "array %s was created with another layout or chunk_size; %s", spec->name, next);
        return spec->layout != label->layout ? "layout" : "chunk_size";
    }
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

int array_path_of(const struct array *array, const char *member)
{
    FOR_EACH_PATH (array, each)
        if (strcasecmp(each->name, member) == 0)
            return (int)each->path;
    return -1;
}
