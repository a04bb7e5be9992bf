#include "policy/replay_edits.h"

#include "membership/health.h"
#include "membership/member.h"
#include "policy/ends.h"
#include "policy/policy.h"
#include "policy/seen.h"
#include "records/records.h"
#include "runtime/log.h"
#include "store/saved.h"

#include <xxhash.h>

/* `versions` are the journal's, of one block. */
static bool is_ours(const struct array *array, uint64_t sum, const struct block_record *old,
                    const struct replayed_block *versions, size_t count)
{
    for (size_t n = 0; n < count; n++)
        if (versions[n].sum == sum)
            return true;
    return sum == old->sum || sum == array->zero_sum;
}

static uint64_t latest_sum(const struct replayed_block *versions, size_t count)
{
    const struct replayed_block *latest = versions;

    for (size_t n = 1; n < count; n++)
        latest = versions[n].order > latest->order ? &versions[n] : latest;
    return latest->sum;
}

static void spare(struct replayed_block *versions, size_t count)
{
    for (size_t n = 0; n < count; n++)
        versions[n].spared = true;
}

/* Whoever edited a member built on all its blocks as they were, so the replay leaves them. Each is
 * one more loss in its row. Past m of those, only an edit stays, and only if no member is out. */
static bool stays_with_edit(const struct array *array, bool ours, unsigned *losses)
{
    bool stays = *losses < array->m || (!ours && !members_out(array));

    *losses += stays;
    return stays;
}

/* Between the ends, a torn write cannot be told from part of an edit. If the member's ends need not
 * show a mount, a scrub looks for the rest of such an edit. */
static int save_replaced(struct array *array, const struct member *member, uint64_t row,
                         const struct saved_extent *extent, struct error *error)
{
    if (guarded_of(array, member->index)->unverified && !row_is_at_end_of(array, member, row))
        member_flag_suspect(array, member, 0);
    return saved_keep(array, member, extent, 1, error);
}

/* A block of a row that had no parity yet has no checksum, and so is saved too. */
static int save_block(struct array *array, const struct block_record *old,
                      struct replayed_block *versions, size_t count, bool edited, unsigned *losses,
                      struct error *error)
{
    const struct member *member = &array->members[versions->column];
    size_t size = array->label->block_size, length = member_bytes(array, member, versions->row);
    uint64_t offset = member_offset(array, member, versions->row);
    uint8_t *bytes = arena_take_surely(array->env->metadata, size);
    int result = 0;

    if (length && !disk_read(member->disk, bytes, offset, round_up(length, PAGE_BYTES))) {
        memset(bytes + length, 0, size - length);

        uint64_t sum = XXH3_64bits(bytes, size);
        bool ours = is_ours(array, sum, old, versions, count);

        if (edited && (sum == latest_sum(versions, count) || stays_with_edit(array, ours, losses)))
            spare(versions, count);
        else if (!ours)
            result = save_replaced(array, member, versions->row,
                                   &(struct saved_extent){offset, (uint32_t)length, bytes}, error);
    }
    arena_give(array->env->metadata, bytes, size);
    return result;
}

/* A block that stays is one more loss in its row. What cannot be saved may just as well be a torn
 * write of our own, so it stays only while the row's acknowledged writes can still be restored. */
static void leave_or_give_up(struct array *array, struct replayed_block *versions, size_t count,
                             unsigned *losses, const struct error *error)
{
    const struct member *member = &array->members[versions->column];
    bool stays = ++*losses <= array->m;

    if (stays) {
        spare(versions, count);
        member_flag_suspect(array, member, 0);
    }
    log_line(LOG_ERR, "%s: a block of %s that may hold an edit %s, since it cannot be saved: %s",
             array->spec.name, member->name, stays ? "stays" : "is replayed unsaved", error->text);
}

int edits_save(struct replay_edits *edits, struct array *array, const bool *edited)
{
    unsigned losses = 0;
    struct record_hold hold = {0};
    struct error error;

    saved_begin_anew(array);

    for (size_t n = 0, count; n < edits->count; n += count) {
        struct replayed_block *first = &edits->blocks[n];

        if (records_hold(&hold, array, first->row, first->row + 1))
            break;
        for (count = 1; n + count < edits->count && first[count].row == first->row &&
                        first[count].column == first->column;)
            count++;
        if (!n || first[-1].row != first->row)
            losses = members_out(array);
        /* No block shows that such a member is the right disk, so nothing is written to it. */
        if (array->members[first->column].rewritten)
            spare(first, count);
        else if (array->members[first->column].serving &&
                 save_block(array, &record_of(array, first->row)[first->column], first, count,
                            edited[first->column], &losses, &error))
            leave_or_give_up(array, first, count, &losses, &error);
    }
    records_release(&hold);
    if (array->view->suspended)
        return -1;
    FOR_EACH_BARE_DATA (array, member)
        if (edited[member->index] && array->saved->sets[member->index].id[0])
            seen_note_split_edit(array, member, array->saved->sets[member->index].id);
    return 0;
}
