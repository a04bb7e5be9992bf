#include "ends/copies_status.h"

#include "ends/copies.h"
#include "membership/room.h"

bool copies_are_wanted(const struct array *array)
{
    return array->layout->bare_data && !array->spec.no_copies;
}

static bool has_all(const struct array *array, const struct member *member)
{
    const struct metadev_copies *own = &entry_of(array, member)->copies;

    return member->active && own->held == array->label->copies.wanted &&
           area_bytes(copies_area_of(array, member)) ==
               (uint64_t)own->slots * array->label->block_size;
}

bool copies_cover(const struct array *array, unsigned column, uint64_t row,
                  const struct member *except)
{
    if (array->label->copies.state == COPIES_SETTLED && column < array->k &&
        is_outer_end_row(array, column, row))
        FOR_EACH_PARITY (array, member)
            if (member->state == MEMBER_OK && member != except && has_all(array, member))
                return true;
    return false;
}

/* With a metadata device out, the others may share blocks or not, so the fullest one is all that is
 * sure. */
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

struct copies_status copies_describe(const struct array *array)
{
    if (!array->label || !array->layout->bare_data)
        return (struct copies_status){0};

    const struct label_copies *copies = &array->label->copies;
    struct copies_status status = {ENDS_OFF, .exist = copies->state != COPIES_NONE};

    if (!copies_are_wanted(array))
        return status;
    status.state = ENDS_UNMADE;
    status.wanted_bytes = (uint64_t)copies->wanted * array->label->block_size;
    if (copies->state != COPIES_SETTLED && !(array->spec.export && copies->digest))
        return status;
    status.state = array->spec.export ? ENDS_EXPORTED : ENDS_KEPT;
    status.kept_bytes = (uint64_t)kept_blocks(array) * array->label->block_size;
    FOR_EACH_PARITY (array, member) {
        if (!member->active || has_all(array, member) || status.state == ENDS_SHORT)
            continue;
        status.state = ENDS_SHORT;
        memcpy(status.member, member->name, sizeof status.member);
        status.in_meta_file = member->metadev != member->disk;
        status.shortfall = entry_of(array, member)->copies.shortfall;
    }
    return status;
}
