#include "array/copies_status.h"

#include "array/copies.h"

bool copies_are_wanted(const struct array *array)
{
    return !is_striped(array) && !array->spec.no_copies;
}

static bool has_all(const struct array *array, const struct member *member)
{
    const struct home_copies *own = &entry_of(array, member)->copies;

    return member->active && own->held == array->label->copies.wanted &&
           area_bytes(copies_area_of(array, member)) ==
               (uint64_t)own->slots * array->label->block_size;
}

bool copies_cover(const struct array *array, unsigned column, uint64_t row)
{
    if (array->label->copies.state == COPIES_SETTLED && column < array->k &&
        is_outer_end_row(array, column, row))
        FOR_EACH_PARITY (array, member)
            if (member->state == MEMBER_OK && has_all(array, member))
                return true;
    return false;
}

/* With a home out, the others may share blocks or not, so the fullest one is all that is sure. */
static uint32_t kept_blocks(const struct array *array)
{
    uint32_t most = 0;
    bool all_here = true;

    FOR_EACH_PARITY (array, member) {
        all_here &= member->active;
        most = MAX(most, member->active ? entry_of(array, member)->copies.held : 0);
    }
    return all_here ? array->label->copies.kept : most;
}

static json_t *shortfall_json(const struct array *array, const struct member *member)
{
    static const char *const causes[] = {
        [SHORTFALL_NONE] = "has yet to get them; the next sync copies them",
        [SHORTFALL_NO_ROOM] = "has too little room",
        [SHORTFALL_OCCUPIED] = "holds something else where they would go",
        [SHORTFALL_UNWRITABLE] = "did not take a write",
        [SHORTFALL_NO_ORIGINAL] = "lacks blocks that differed on their member, or were unreadable",
        [SHORTFALL_TOO_MANY] = "keeps only the outermost: at this block_size there are too many",
    };

    return json_sprintf("%s%s %s", member->home == member->disk ? "" : "the meta file of ",
                        member->name, causes[entry_of(array, member)->copies.shortfall]);
}

static json_t *describe(const struct array *array, const char *state, uint32_t kept, json_t *detail)
{
    json_int_t block = array->label->block_size;

    return json_pack("{ss sI sI so}", "state", state, "kept_bytes", kept * block, "wanted_bytes",
                     copies_are_wanted(array) ? array->label->copies.wanted * block : 0, "detail",
                     detail);
}

json_t *copies_json(const struct array *array)
{
    if (!array->label || is_striped(array))
        return json_null();

    uint32_t state = array->label->copies.state, kept = kept_blocks(array);

    if (!copies_are_wanted(array))
        return describe(array, "off", 0,
                        json_sprintf("copy_ends is set to no%s",
                                     state == COPIES_NONE
                                         ? ""
                                         : "; the next sync or scrub erases the old ones"));
    /* A client may write to the ends at any time, so an export's copies are never settled. */
    if (state != COPIES_SETTLED && !(array->spec.export && array->label->copies.digest))
        return describe(array, state == COPIES_NONE ? "none" : "outdated", 0,
                        json_string("a sync makes them when it ends"));
    FOR_EACH_PARITY (array, member)
        if (member->active && !has_all(array, member))
            return describe(array, kept ? "partial" : "none", kept, shortfall_json(array, member));
    if (array->spec.export)
        return describe(array, "exported", kept,
                        json_string("they are as of the last sync, scrub or rebuild"));
    return describe(array, "kept", kept, json_null());
}
