/* A block with no checksum goes straight to a client, so it must come from a member that has had it
 * all along. */
#include "stripe/read.h"

#include "device/run.h"
#include "membership/access.h"
#include "membership/health.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/service.h"

#include <errno.h>

static bool may_read(const struct stripe *stripe, unsigned i, unsigned column)
{
    const struct array *array = stripe->array;
    const struct block_record *record = stripe_record(stripe, i);
    const struct cell *cell = stripe_cell(stripe, i, column);

    if (cell->absent || cell->stale || cell->bypass || block_is_pending(array, record, column))
        return false;
    return !array->view->online || row_is_protected(array, record) ||
           (column < array->k && record[column].state == BLOCK_UNPROTECTED &&
            !(entry_of(array, stripe_member(stripe, i, column))->flags & ENTRY_REPLACED));
}

/* Settles the row's cells that need no reading, and gives the others room. Returns whether a wanted
 * block is lacking. Offline even a hollow block is read, since the user may have written there. */
static bool choose_reads(struct stripe *stripe, unsigned i, unsigned *reads)
{
    const struct array *array = stripe->array;
    bool covered = row_is_protected(array, stripe_record(stripe, i)), lacks = false;

    for (unsigned c = 0; c < array->columns; c++) {
        struct cell *cell = stripe_cell(stripe, i, c);

        if (cell->state != CELL_UNREAD || !(cell->wanted || cell->to_read))
            continue;
        if (array->view->online && stripe_is_implicit_zeros(stripe, i, c)) {
            cell->bytes = cell->bytes ? memset(cell->bytes, 0, array->label->block_size)
                                      : stripe_zeros(stripe, i);
            cell->state = CELL_GOOD;
            continue;
        }
        cell->bytes = cell->bytes ?: stripe_room(stripe, c, i);
        cell->wanted &= !block_is_pending(array, stripe_record(stripe, i), c);
        cell->absent = !member_may_read(array, stripe_member(stripe, i, c));
        cell->state = may_read(stripe, i, c) ? CELL_READ : CELL_LACKING;
        cell->faulty =
            cell->stale && covered && !block_is_pending(array, stripe_record(stripe, i), c);
        *reads += cell->state == CELL_READ;
        lacks |= cell->state == CELL_LACKING && cell->wanted && covered;
    }
    return lacks;
}

static void transfer(struct stripe *stripe, int *errors)
{
    struct array *array = stripe->array;
    struct group group = {.io = &array->env->io};
    struct run run = {.group = &group};
    int64_t began = loop_now(array->loop);

    for (unsigned a = 0; a < (stripe->by_rows ? stripe->count : array->columns); a++)
        for (unsigned b = 0; b < (stripe->by_rows ? array->columns : stripe->count); b++) {
            unsigned i = stripe->by_rows ? a : b, c = stripe->by_rows ? b : a;

            if (stripe_cell(stripe, i, c)->state != CELL_READ)
                continue;

            const struct member *member = stripe_member(stripe, i, c);
            uint64_t row = stripe_row(stripe, i), bytes = member_bytes(array, member, row);

            run_add_on(&run, member->disk, &errors[member->index], stripe_cell(stripe, i, c)->bytes,
                       member_offset(array, member, row), round_up(bytes, PAGE_BYTES));
            stripe->read_bytes += bytes;
        }
    run_end(&run);
    group_wait(&group);
    stripe->member_time += stripe_spent(stripe, TRACK_READ, began);
}

/* Drops the members that have hung or answer nothing. An offline job then starts the request again,
 * since it has to check whether it can go on without them. */
static int drop_dead(struct array *array, const int *errors)
{
    struct faults faults = {0};
    bool again = false;

    FOR_EACH_MEMBER (array, member) {
        int error = errors[member->index];

        if (!error)
            continue;
        if (member_may_read(array, member) && !disk_answers(array, member->disk))
            faults.blocks[member->index] = error;
        if (faults.blocks[member->index] && !array->view->online)
            member_lose(array, member);
        again |= error == -ETIMEDOUT || member->disk->dead ||
                 (!array->view->online && !member->readable);
    }
    if (array->view->online && faults_fail_members(array, &faults))
        return -EIO;
    return again ? -EAGAIN : 0;
}

/* What is left of a member's errors after its blocks have been tried one by one. */
struct read_errors {
    int errors[MAX_COLUMNS];
    bool located[MAX_COLUMNS];
    unsigned news[MAX_COLUMNS]; /* unreadable blocks that their records knew nothing of */
};

static void finish_read(struct stripe *stripe, unsigned i, unsigned column,
                        struct read_errors *found)
{
    const struct array *array = stripe->array;
    const struct member *member = stripe_member(stripe, i, column);
    struct cell *cell = stripe_cell(stripe, i, column);
    uint64_t row = stripe_row(stripe, i), bytes = member_bytes(array, member, row);
    unsigned state = stripe_record(stripe, i)[column].state;

    if (stripe_leaves_out(stripe, i, column))
        bytes = 0;
    if (!found->errors[member->index] || !bytes ||
        (member_may_read(array, member) &&
         !disk_read(member->disk, cell->bytes, member_offset(array, member, row),
                    round_up(bytes, PAGE_BYTES)))) {
        memset(cell->bytes + bytes, 0, array->label->block_size - bytes);
        cell->presence = PRESENCE_READ;
        return;
    }
    stripe->troubled = true;
    cell->state = CELL_LACKING;
    cell->absent = !member_may_read(array, member);
    cell->faulty = !cell->absent;
    cell->presence = cell->absent ? PRESENCE_UNREAD : PRESENCE_UNREADABLE;
    found->located[member->index] = true;
    /* An unprotected block can get no mark, so each retry of a client's would count again. */
    found->news[member->index] +=
        state == BLOCK_GOOD || (state == BLOCK_UNPROTECTED && !array->view->online);
}

/* An error counts against its member even if the second try succeeded. */
static void count_errors(struct array *array, const struct read_errors *found)
{
    FOR_EACH_MEMBER (array, member) {
        unsigned c = member->index,
                 count = found->news[c] + (found->errors[c] && !found->located[c]);

        while (count-- && (member->serving || member->state == MEMBER_OK))
            member_note_read_error(array, member);
    }
}

static int read_cells(struct stripe *stripe)
{
    struct array *array = stripe->array;
    struct read_errors found = {0};
    bool any = false;

    transfer(stripe, found.errors);
    for (unsigned c = 0; c < array->columns; c++)
        any |= found.errors[c] != 0;

    int result = any ? drop_dead(array, found.errors) : 0;

    for (unsigned i = 0; !result && i < stripe->count; i++)
        for (unsigned c = 0; c < array->columns; c++)
            if (stripe_cell(stripe, i, c)->state == CELL_READ)
                finish_read(stripe, i, c, &found);
    if (any && !result)
        result = drop_dead(array, found.errors);
    if (any && !result)
        count_errors(array, &found);
    return result;
}

int stripe_read(struct stripe *stripe, enum also also)
{
    const struct array *array = stripe->array;
    unsigned reads = 0;

    for (unsigned i = 0; i < stripe->count; i++) {
        if (!choose_reads(stripe, i, &reads))
            continue;
        stripe->troubled = true;
        /* A client is waiting, so the rest of the row is read in the same go. An offline job has
         * chosen its k sources itself. */
        for (unsigned c = 0; array->view->online && c < array->columns; c++)
            stripe_cell(stripe, i, c)->to_read = true;
        choose_reads(stripe, i, &reads);
    }
    return reads ? read_cells(stripe) ?: stripe_verify(stripe, also) : 0;
}
