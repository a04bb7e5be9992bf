#include "job/refill.h"

#include "job/headroom.h"
#include "job/overwrite.h"
#include "job/pending.h"
#include "job/shape.h"
#include "membership/health.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/transitions.h"
#include "policy/mismatch.h"
#include "policy/snapshot.h"
#include "policy/tally.h"
#include "volume/update.h"

#define ROOM_CHECK_EVERY (32 * MIB) /* of each member */

static struct refill *refill_of(struct pass *pass)
{
    return CONTAINER_OF(pass, struct refill, pass);
}

/* The first k members in service, so as much data as there is. */
static void choose_sources(const struct array *array, bool *columns)
{
    unsigned count = 0;

    FOR_EACH_MEMBER (array, member) {
        columns[member->index] = count < array->k && member->state == MEMBER_OK;
        count += columns[member->index];
    }
}

static void note_restored(struct block_record *record)
{
    if (record->state == BLOCK_VOID || record->state == BLOCK_REWRITTEN)
        *record = (struct block_record){record->sum, MAX(record->fingerprint, FINGERPRINT_NONE),
                                        BLOCK_VOID};
    else if (record->state != BLOCK_GOOD)
        *record = (struct block_record){record->sum, FINGERPRINT_NONE, BLOCK_GOOD};
}

/* What is on the target stays there, and its fingerprint keeps a sync from taking it for an edit. A
 * void block's fingerprint is in use, so that gets zeros instead. */
static void note_unrestored(struct stripe *stripe, unsigned c, unsigned i,
                            struct block_record *record)
{
    struct array *array = stripe->array;
    bool data = c < array->k;

    if (record->state == BLOCK_VOID || record->state == BLOCK_REWRITTEN) {
        note_restored(record);
        memset(stripe_cell(stripe, i, c)->bytes, 0, array->label->block_size);
        stripe_cell(stripe, i, c)->to_write = true;
    } else if (data ? member_bytes(array, &array->members[c], stripe_row(stripe, i)) > 0
                    : record->state != BLOCK_UNPROTECTED) {
        record->state = data ? BLOCK_LOST : BLOCK_DAMAGED;
        record->fingerprint = block_fingerprint(stripe, c, i);
        if (data)
            member_change(array, &array->members[c], ON_GAPS_LEFT);
    }
}

/* Where a member grew and the sync did not get there, the record still tells of padding. */
static bool was_never_synced(const struct array *array, unsigned c, uint64_t row,
                             const struct block_record *record)
{
    uint64_t offset = row * array->label->block_size;
    const struct entry *entry = &array->label->entries[c];

    return c < array->k && offset >= entry->synced_size && offset < entry->size &&
           record->sum == array->zero_sum;
}

static void note_row(const struct refill *refill, struct stripe *stripe, unsigned i)
{
    struct array *array = stripe->array;
    uint64_t row = stripe_row(stripe, i);
    struct block_record blocks[MAX_COLUMNS];

    memcpy(blocks, stripe_record(stripe, i), array->columns * sizeof *blocks);
    for (unsigned c = 0; c < array->columns; c++) {
        if (!refill->target[c] || stripe_leaves_out(stripe, i, c))
            continue;
        if (!block_matches(stripe, c, i)) {
            note_unrestored(stripe, c, i, &blocks[c]);
            continue;
        }
        note_restored(&blocks[c]);
        if (was_never_synced(array, c, row, &blocks[c]))
            blocks[c] = (struct block_record){blocks[c].sum, FINGERPRINT_NONE, BLOCK_VOID};
        stripe_cell(stripe, i, c)->to_write = !refill->empty[c] || blocks[c].sum != array->zero_sum;
        stripe->counts->repaired[c] += member_bytes(array, &array->members[c], row) > 0;
    }
    record_change(array, row, blocks);
}

static bool is_guarded(const struct refill *refill, const struct member *member)
{
    return refill->target[member->index] &&
           entry_of(refill->pass.job->array, member)->flags & ENTRY_GUARDED;
}

/* Offline, the policy has written nothing. The targets are read back in a pass of their own. */
static int write_targets(struct refill *refill, struct stripe *stripe)
{
    struct job *job = refill->pass.job;
    int result = 0;

    for (unsigned i = 0; i < stripe->count; i++)
        note_row(refill, stripe, i);
    FOR_EACH_MEMBER (job->array, member)
        if (!result && is_guarded(refill, member))
            result = overwrite_guard(job, stripe, member);
    FOR_EACH_BARE_DATA (job->array, member)
        if (!result && refill->target[member->index])
            read_only_hold_back(stripe, member, &refill->held);
    return result ?: overwrite_blocks(job, stripe);
}

/* Parity that cannot be restored from sound data was miscalculated, and is computed anew. */
static bool has_only_bad_parity(const struct stripe *stripe, unsigned i)
{
    bool bad = false;

    for (unsigned c = 0; c < stripe->array->columns; c++)
        if (c < stripe->array->k && stripe_cell(stripe, i, c)->state != CELL_GOOD)
            return false;
        else
            bad |=
                stripe_cell(stripe, i, c)->wanted && stripe_cell(stripe, i, c)->state != CELL_GOOD;
    return bad;
}

/* Online, the policy has written back what it has restored. */
static int renew_bad_parity(struct stripe *stripe)
{
    bool *renew = NEW(bool, stripe->count);

    for (unsigned i = 0; i < stripe->count; i++)
        renew[i] = has_only_bad_parity(stripe, i);

    int result = memchr(renew, true, stripe->count) ? stripe_update(stripe, NULL, 0, renew) : 0;

    free(renew);
    return result;
}

/* In a row with no parity, what is on the targets stays, and is read for its fingerprint. */
static void want_offline(const struct refill *refill, struct stripe *stripe, unsigned i)
{
    bool covered = row_is_protected(stripe->array, stripe_record(stripe, i));

    for (unsigned c = 0; c < stripe->array->columns; c++) {
        struct cell *cell = stripe_cell(stripe, i, c);

        cell->wanted = cell->stale = refill->target[c] && covered;
        cell->to_read = !covered;
    }
}

/* A labelled member needs only the rows that have changed since it left. One without a label cannot
 * say what it has missed, so if it is the old disk, its blocks are read to find out. */
static void want_online(const struct refill *refill, struct stripe *stripe, unsigned i)
{
    struct array *array = stripe->array;
    uint64_t row = stripe_row(stripe, i), txn = record_txn(array, row);

    for (unsigned c = 0; c < array->columns; c++) {
        const struct member *member = member_at(array, row, c);
        const struct entry *entry = entry_of(array, member);
        struct cell *cell = stripe_cell(stripe, i, c);
        bool missed = !entry->missed_after || txn > entry->missed_after;

        if (!refill->target[member->index] || (!missed && !is_bare_data(array, member)))
            continue;
        if (member->metadev)
            record_rewrite(array, row);
        if (stripe_is_implicit_zeros(stripe, i, c))
            continue;
        cell->wanted = row_is_protected(array, stripe_record(stripe, i));
        cell->stale = member->disk == member->metadev || entry->flags & ENTRY_REPLACED;
    }
}

static int check_members(const struct refill *refill)
{
    struct job *job = refill->pass.job;
    const struct array *array = job->array;

    FOR_EACH_MEMBER (array, member) {
        if (!refill->target[member->index] || member->state == MEMBER_REBUILDING)
            continue;
        return array->view->online && member_is_occupied(array, member)
                   ? job_refuse(job, ADVISE_OCCUPIED, member, "")
                   : job_fail_rebuild(job, member);
    }
    /* The rows would be listed as lost, though the members that have gone may return. */
    return array->view->dropped && !array->view->online ? job_refuse_absences(job) : 0;
}

/* A member that only catches up needs the room that it would have taken had it stayed. */
static int check_room(struct refill *refill, uint64_t row)
{
    const struct array *array = refill->pass.job->array;

    if (!array->view->online || row < refill->room_checked_to)
        return 0;
    FOR_EACH_MEMBER (array, member)
        if (refill->target[member->index] && !entry_of(array, member)->missed_after &&
            headroom_check_beside(&refill->pass, member->disk))
            return -1;
    refill->room_checked_to = row + ROOM_CHECK_EVERY / array->label->block_size;
    return 0;
}

/* What a joining or leaving member had outside parity is gone with its disk. */
static int void_left_out(const struct refill *refill, struct stripe *stripe)
{
    struct array *array = stripe->array;
    struct row_update *updates = NEW(struct row_update, stripe->count);
    struct block_record *records = NEW(struct block_record, (size_t)stripe->count * array->columns);
    uint8_t *no_bytes[MAX_COLUMNS] = {0};
    unsigned count = 0;

    for (unsigned i = 0; i < stripe->count; i++) {
        struct block_record *blocks = records + (size_t)i * array->columns;
        bool any = false;

        memcpy(blocks, stripe_record(stripe, i), array->columns * sizeof *blocks);
        FOR_EACH_BARE_DATA (array, member)
            if (refill->target[member->index] && entry_of(array, member)->flags & ENTRY_REPLACED &&
                member_bytes(array, member, stripe_row(stripe, i)) &&
                stripe_leaves_out(stripe, i, member->index)) {
                blocks[member->index] =
                    (struct block_record){array->zero_sum, FINGERPRINT_NONE, BLOCK_VOID};
                any = true;
            }
        if (any && array->view->online)
            updates[count++] = (struct row_update){
                .row = stripe_row(stripe, i), .blocks = blocks, .bytes = no_bytes};
        else if (any)
            record_change(array, stripe_row(stripe, i), blocks);
    }

    int result = count ? stripe_commit(stripe, updates, count) : 0;

    free(records);
    free(updates);
    return result;
}

static int refill_stripe(struct pass *pass, struct stripe *stripe)
{
    struct refill *refill = refill_of(pass);
    bool online = stripe->array->view->online;
    bool pending = false;

    if (check_room(refill, stripe_row(stripe, 0)))
        return -1;
    for (unsigned i = 0; i < stripe->count; i++) {
        (online ? want_online : want_offline)(refill, stripe, i);
        pending |= pending_want(stripe, i, refill->target);
    }

    int result = check_members(refill) ?: pass_read(pass, stripe, ALSO_NOTHING);

    result = result ?: check_members(refill);
    if (!result && pending)
        result = pending_fill(stripe, refill->target);
    result = result ?: mismatch_policy(stripe->array)->record(stripe);
    if (!result && shape_unfinished(stripe->array->label))
        result = void_left_out(refill, stripe);
    return result ?: online ? renew_bad_parity(stripe) : write_targets(refill, stripe);
}

static bool passes_hole(struct pass *pass, uint64_t row)
{
    const struct refill *refill = refill_of(pass);
    const struct array *array = pass->job->array;
    const struct block_record *blocks = record_of(array, row);

    if (!pass_expects_zeros(pass, row))
        return false;
    for (unsigned c = 0; c < array->columns; c++)
        if (refill->target[c] &&
            ((!refill->empty[c] && !pass->writes[c]) || blocks[c].sum != array->zero_sum ||
             was_never_synced(array, c, row, &blocks[c])))
            return false;
    for (unsigned c = 0; c < array->columns; c++)
        pass->job->counts.repaired[c] +=
            refill->target[c] && member_bytes(array, &array->members[c], row);
    return true;
}

static void loaded(struct pass *pass)
{
    FOR_EACH_PARITY (pass->job->array, member)
        if (is_guarded(refill_of(pass), member) &&
            overwrite_guard_records(pass->job, &pass->zone, member, pass->first))
            pass->failed = true;
    for (uint64_t row = pass->zone.first; refill_of(pass)->new_metadev && row < pass->zone.end;
         row += records_per_page(pass->job->array->label))
        record_rewrite(pass->job->array, row);
}

static void checkpoint(struct pass *pass, uint64_t row)
{
    struct array *array = pass->job->array;

    if (check_members(refill_of(pass))) {
        pass->failed = true;
        return;
    }
    if (!array->view->online)
        label_note_recorded(array, row);
    FOR_EACH_MEMBER (array, member)
        if (refill_of(pass)->target[member->index])
            member_note_rebuilt(array, member, row);
}

/* Past the recorded rows a data member is lost, and those rows get records that say so. */
int refill_run(struct refill *refill, struct job *job)
{
    const struct array *array = job->array;
    struct pass *pass = &refill->pass;

    *pass = (struct pass){.job = job,
                          .first = UINT64_MAX,
                          .checkpoint_at_once = !array->view->online,
                          .visit = refill_stripe,
                          .loaded = loaded,
                          .passes_hole = passes_hole,
                          .checkpoint = checkpoint};
    choose_sources(array, pass->reads);
    FOR_EACH_MEMBER (array, member) {
        if (!refill->target[member->index])
            continue;
        pass->writes[member->index] = !is_bare_data(array, member);
        pass->first = MIN(pass->first, entry_of(array, member)->rebuilt_rows);
        pass->end = MAX(pass->end, is_bare_data(array, member) && !array->view->online
                                       ? divide_up(member->extent, array->label->block_size)
                                       : pass_rows(array));
        pass->unrecorded_too |= (entry_of(array, member)->flags & ENTRY_REPLACED) != 0;
    }

    int result = pass_run(pass) ?: array->view->online ? check_members(refill) : 0;

    FOR_EACH_BARE_DATA (array, member)
        if (!result && refill->target[member->index])
            result = read_only_finish(job, member, &refill->held);
    last_blocks_free(&refill->held);
    return result;
}
