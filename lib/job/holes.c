/* The rows of a zone in which sparse files hold nothing, and which therefore need no reading. */
#include "job/steps.h"
#include "membership/member.h"

/* Reserved space counts as allocated, so only a data member's flag says that it has no holes. */
static bool may_have_holes(const struct array *array, const struct member *member)
{
    return member->disk->info.can.resize &&
           (member->disk->info.sparse || !is_bare_data(array, member));
}

/* Clears the rows in which the member has something. Returns whether any row is left. */
static bool rule_out(struct array *array, const struct member *member, uint64_t first,
                     unsigned count, struct disk_holes *rows)
{
    struct disk_holes own = {.block_size = array->label->block_size};
    bool any = false;

    if (member->readable && may_have_holes(array, member) && member_bytes(array, member, first))
        disk_find_holes(member->disk, member_offset(array, member, first), count, &own);
    for (unsigned i = 0; i < count; i++) {
        if (!member->readable || (member_bytes(array, member, first + i) && !isset(own.bits, i)))
            clrbit(rows->bits, i);
        any |= isset(rows->bits, i) != 0;
    }
    return any;
}

void holes_find(struct array *array, const bool *columns, uint64_t first, uint64_t end,
                struct disk_holes *rows)
{
    unsigned count = MIN(end - first, MAX_HOLE_BLOCKS);

    *rows = (struct disk_holes){0};
    for (unsigned i = 0; i < count; i++)
        setbit(rows->bits, i);
    FOR_EACH_MEMBER (array, member)
        if (columns[member->index] && !rule_out(array, member, first, count, rows))
            return;
}
