#include "membership/spec.h"

#include "runtime/util.h"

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

static bool has_retired(const struct label *label, unsigned column)
{
    return column < label->k && label->entries[column].flags & ENTRY_RETIRED;
}

static bool lists_fewer(const struct array_spec *spec, const struct label *label)
{
    for (unsigned c = spec->k; c < label->k; c++)
        if (!has_retired(label, c))
            return true;
    return spec->m < label->m;
}

bool spec_has_gap(const struct array_spec *spec, const struct label *label, struct error *error)
{
    for (unsigned c = 0; c < spec->k; c++)
        if (!*spec->path[c] && !(label && has_retired(label, c)))
            return error_set(
                error, OUTCOME_USAGE,
                "data%u is set but data%u is not; leave no gap, unless that member has retired",
                spec->k, c + 1);
    return false;
}

/* A key that the label does not have, at the path of a member that it has. */
static bool has_shifted_key(const struct array_spec *spec, const struct label *label,
                            struct error *error)
{
    char own[20], other[20];

    for (unsigned path = 0; label_first_metadev(label) && path < spec->k + spec->m; path++) {
        bool is_new = path < spec->k ? path >= label->k || has_retired(label, path)
                                     : path - spec->k >= label->m;

        for (unsigned c = 0; is_new && c < label->k + label->m; c++) {
            if (has_retired(label, c) || strcmp(spec->path[path], label->entries[c].path) != 0)
                continue;
            spec_key(spec->layout, spec->k, spec->m, path, own, sizeof own);
            spec_key(spec->layout, label->k, label->m, c, other, sizeof other);
            return error_set(error, OUTCOME_USAGE,
                             "%s (%s) is %s by the labels of %s, and a member keeps its key", own,
                             spec->path[path], other, spec->name);
        }
    }
    return false;
}

const char *spec_contradiction(const struct array_spec *spec, const struct label *label,
                               struct error *error)
{
    const char *key = NULL;
    unsigned r = 0;

    while (r < MIN(spec->m, label->m) &&
           !spec->meta[r] == !(label->entries[label->k + r].flags & ENTRY_HAS_META))
        r++;
    if (spec->layout != label->layout ||
        (label->chunk_size && spec->chunk_size != label->chunk_size)) {
        key = spec->layout != label->layout ? "layout" : "chunk_size";
        error_set(error, OUTCOME_USAGE, "array %s was created with another layout or chunk_size",
                  spec->name);
    } else if (!label_first_metadev(label) && spec->k < label->k && spec->m > label->m) {
        key = "parity";
        error_set(error, OUTCOME_USAGE,
                  "array %s has %u data disks, so parity = %u needs %u disks; list more",
                  spec->name, label->k, spec->m, label->k + spec->m);
        return key;
    } else if (lists_fewer(spec, label)) {
        key = spec->m < label->m ? "parity" : "data";
        error_set(error, OUTCOME_USAGE,
                  "array %s lists %u data and %u parity members, but its labels say %u and %u%s",
                  spec->name, spec->k, spec->m, label->k, label->m,
                  label_first_metadev(label) ? ", and a member keeps its key until it has retired"
                                             : "");
    } else if (spec_has_gap(spec, label, error) || has_shifted_key(spec, label, error)) {
        key = "data";
    } else if (spec->block_size != label->block_size) {
        key = "block_size";
        error_set(error, OUTCOME_USAGE, "array %s has block_size %u, but its labels say %u",
                  spec->name, spec->block_size, label->block_size);
    } else if (r < label->m) {
        key = "meta";
        error_set(error, OUTCOME_USAGE, "array %s was created %s meta%u", spec->name,
                  spec->meta[r] ? "without" : "with", r + 1);
    }
    if (key)
        error->advice.kind = ADVISE_RESTORE_CONFIG;
    return key;
}

void spec_key(enum layout layout, unsigned k, unsigned m, unsigned path, char *name, size_t size)
{
    unsigned second = layout_of(layout)->bare_data ? k : k + m;

    snprintf(name, size, "%s%u", layout_of(layout)->keys[path >= second],
             (path < second ? path : path - second) + 1);
}
