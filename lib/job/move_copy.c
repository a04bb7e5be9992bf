/*
 * The passes of a move. The new disk gets the member as it is, except that damage is restored from
 * the others on the way. The old disk is not repaired, since it may be dying. Each block is checked
 * against its record, and read back from the new disk.
 */
#include "device/run.h"
#include "job/headroom.h"
#include "job/move.h"
#include "job/pass.h"
#include "layout/geometry.h"
#include "membership/member.h"
#include "membership/room.h"
#include "policy/online.h"
#include "policy/snapshot.h"
#include "stripe/reconstruct.h"

#include <errno.h>

struct move_pass {
    struct pass pass;
    const struct move *move;
    bool compares; /* it only reads the new disk */
};

/* A request of the copy, with the member's block in each of its rows. */
struct piece {
    const struct move *move;
    struct stripe *stripe;
    struct moved_block {
        unsigned column;
        uint32_t due; /* how many of its bytes go to the new disk */
    } * blocks;
};

static const struct move *move_of(struct pass *pass)
{
    return CONTAINER_OF(pass, struct move_pass, pass)->move;
}

/* The member's column in a row of the request. */
static unsigned column_of(const struct move *move, const struct stripe *stripe, unsigned i)
{
    unsigned column = 0;

    while (stripe_member(stripe, i, column) != move->member)
        column++;
    return column;
}

/* A striped member's blocks lie in every column by turns. In the room of the first, they make one
 * long read and one long write. */
static void line_up(const struct piece *piece)
{
    struct stripe *stripe = piece->stripe;

    for (unsigned i = 0, c = 0; i < stripe->count; i++) {
        if (stripe_member(stripe, i, c) != piece->move->member)
            c = column_of(piece->move, stripe, i);
        piece->blocks[i].column = c;
        stripe_cell(stripe, i, 0)->bytes = stripe_room(stripe, c, i);
        stripe_cell(stripe, i, c)->bytes = stripe_room(stripe, 0, i);
    }
}

/* The records reach the new disk as the mirror of the old one. Pages that the member has no copy of
 * are stored too, since the other members then get a few long writes instead of many short ones. */
static void rewrite_page(const struct move *move, uint64_t row)
{
    if (move->from == move->member->metadev)
        record_rewrite(move->array, row);
}

/* A bare data member counts in full, since it must be whole without the array. */
static bool is_in_use(const struct move *move, const struct stripe *stripe, unsigned i, unsigned c)
{
    if (is_bare_data(move->array, move->member))
        return member_bytes(move->array, move->member, stripe_row(stripe, i));
    return row_is_protected(move->array, stripe_record(stripe, i)) &&
           !block_is_pending(move->array, stripe_record(stripe, i), c) &&
           !(move->array->view->online && stripe_is_implicit_zeros(stripe, i, c));
}

static int fetch_online(const struct piece *piece)
{
    const struct move *move = piece->move;
    struct stripe *stripe = piece->stripe;
    uint64_t page_end = 0;

    stripe->heals = false;
    for (unsigned i = 0; i < stripe->count; i++) {
        unsigned c = piece->blocks[i].column;
        const struct block_record *record = &stripe_record(stripe, i)[c];
        uint64_t row = stripe_row(stripe, i);

        if (row >= page_end) {
            rewrite_page(move, row);
            page_end = round_up(row + 1, records_per_page(move->array->label));
        }
        stripe_cell(stripe, i, c)->wanted =
            is_in_use(move, stripe, i, c) &&
            !(move->zeros && record->state == BLOCK_GOOD && record->sum == move->array->zero_sum);
    }
    stripe->by_rows = true;

    int result = stripe_read(stripe, ALSO_NOTHING);

    /* The blocks that restore a wrong one lie by columns, as usual. */
    stripe->by_rows = false;
    result = result ?: online_resolve(stripe) ?: move_check(move) ?: online_mark(stripe);

    /* Clients get such a block from parity, and the new disk could keep only one of the two. */
    for (unsigned i = 0; !result && i < stripe->count; i++)
        if (block_is_undecided(stripe, i, piece->blocks[i].column))
            return job_refuse(move->job, ADVISE_KEEP_OR_REPAIR, move->member,
                              "%s cannot move while it has blocks that may hold an edit",
                              move->member->name);
    return result;
}

/* The new disk gets zeros for a lost block that cannot be read. Its fingerprint must keep a sync
 * from taking them for an edit, or for the bytes that were never read. */
static void note_gaps(const struct move *move, struct stripe *stripe)
{
    struct array *array = move->array;
    unsigned c = move->member->index;

    for (unsigned i = 0; i < stripe->count; i++) {
        struct block_record *record = &stripe_record(stripe, i)[c];

        if ((record->state != BLOCK_LOST && !block_awaits_reading(record)) ||
            stripe_cell(stripe, i, c)->presence != PRESENCE_UNREADABLE)
            continue;
        record->fingerprint =
            record->state == BLOCK_LOST ? fingerprint_of(array->zero_sum) : FINGERPRINT_NONE;
        record_touch(array, stripe_row(stripe, i));
    }
}

/* Only damage is restored. A difference that may be an edit is copied, and marked as such. */
static int fetch_offline(struct pass *pass, struct stripe *stripe)
{
    const struct move *move = move_of(pass);
    unsigned c = move->member->index;
    int result = pass_read(pass, stripe, ALSO_NOTHING);
    bool differs = false;

    for (unsigned i = 0; !result && i < stripe->count; i++) {
        enum verdict verdict = block_verdict(stripe, c, i);

        stripe_cell(stripe, i, c)->wanted = verdict == VERDICT_DAMAGE;
        differs |= verdict == VERDICT_DAMAGE || verdict == VERDICT_UNKNOWN;
    }
    if (result || !differs)
        return result;
    result = stripe_reconstruct(stripe) ?: move_check(move) ?: snapshot_record(stripe);
    if (!result)
        note_gaps(move, stripe);
    return result;
}

static int choose_writes(const struct piece *piece)
{
    const struct move *move = piece->move;
    struct stripe *stripe = piece->stripe;
    size_t size = move->array->label->block_size;

    for (unsigned i = 0; i < stripe->count; i++) {
        unsigned c = piece->blocks[i].column;
        struct cell *cell = stripe_cell(stripe, i, c);
        bool has_bytes = cell->state == CELL_GOOD || cell->presence == PRESENCE_READ;

        if (cell->state == CELL_UNREAD || !is_in_use(move, stripe, i, c))
            continue;
        /* No record could say that the zeros in its place are wrong. */
        if (!has_bytes && stripe_record(stripe, i)[c].state == BLOCK_UNPROTECTED)
            return job_refuse(move->job, ADVISE_SYNC_FIRST, NULL,
                              "a block of %s cannot be read, and has no parity yet",
                              move->member->name);
        if (!has_bytes)
            memset(cell->bytes, 0, size);
        if (!move->zeros || !is_all_zeros(cell->bytes, size))
            piece->blocks[i].due =
                (uint32_t)member_bytes(move->array, move->member, stripe_row(stripe, i));
        stripe->counts->repaired[move->member->index] += cell->state == CELL_GOOD;
    }
    return 0;
}

/* Writes from the first column, or reads into the first spare one. Returns 0 or -errno. */
static int transfer(const struct piece *piece, bool writing)
{
    const struct move *move = piece->move;
    struct stripe *stripe = piece->stripe;
    struct group group = {.io = &move->array->env->io};
    struct run run = {.group = &group, .writing = writing};
    int64_t began = loop_now(move->array->loop);
    int error = 0;

    for (unsigned i = 0; i < stripe->count; i++) {
        uint64_t length = piece->blocks[i].due;

        if (length)
            run_add_on(&run, move->to, &error,
                       writing ? stripe_room(stripe, 0, i) : stripe_spare(stripe, 0, i),
                       member_offset(move->array, move->member, stripe_row(stripe, i)),
                       writing ? length : round_up(length, PAGE_BYTES));
        stripe->written_bytes += writing ? length : 0;
    }
    run_end(&run);
    group_wait(&group);
    stripe_spent(stripe, writing ? TRACK_WRITE : TRACK_READ, began);
    return error;
}

/* Returns 0 or -errno. */
static int write_and_read_back(const struct piece *piece)
{
    struct stripe *stripe = piece->stripe;
    int error = transfer(piece, true) ?: transfer(piece, false);

    for (unsigned i = 0; !error && i < stripe->count; i++)
        if (memcmp(stripe_spare(stripe, 0, i), stripe_room(stripe, 0, i), piece->blocks[i].due) !=
            0)
            error = -EBADMSG;
    return error;
}

/* A power cut can tear a write between any two sectors. Returns 0 or -errno. */
static int compare(const struct piece *piece)
{
    const struct move *move = piece->move;
    struct stripe *stripe = piece->stripe;
    uint64_t since = entry_of(move->array, move->member)->half_copy.since;

    int error = transfer(piece, false);

    for (unsigned i = 0; !error && i < stripe->count; i++) {
        const uint8_t *ours = stripe_room(stripe, 0, i), *found = stripe_spare(stripe, 0, i);
        bool outdated = record_txn(move->array, stripe_row(stripe, i)) > since;
        uint64_t end = outdated ? 0 : piece->blocks[i].due;

        for (uint64_t at = 0; at < end; at += SECTOR_BYTES)
            if (!is_all_zeros(found + at, MIN(SECTOR_BYTES, end - at)) &&
                memcmp(found + at, ours + at, MIN(SECTOR_BYTES, end - at)) != 0)
                return -ENOTEMPTY;
    }
    stripe->counts->repaired[move->member->index] = 0;
    return error;
}

static int copy_piece(struct pass *pass, const struct piece *piece)
{
    const struct move *move = piece->move;
    int result = headroom_check_beside(pass, move->to) ?: move_check(move);

    line_up(piece);
    if (!result)
        result =
            move->array->view->online ? fetch_online(piece) : fetch_offline(pass, piece->stripe);
    if (!result)
        result = move_check(move) ?: choose_writes(piece);
    if (result)
        return result;

    bool compares = CONTAINER_OF(pass, struct move_pass, pass)->compares;
    int error = (compares ? compare : write_and_read_back)(piece);

    if (error == -ENOTEMPTY)
        return job_refuse(move->job, ADVISE_CHECK_PATH_OR_ADD_WIPE, move->member,
                          "%s holds more than the copy of %s that was begun there", move->to->path,
                          move->member->name);
    move->to->mirror_error = move->to->mirror_error ?: error;
    return move_check(move);
}

static int copy_stripe(struct pass *pass, struct stripe *stripe)
{
    struct piece piece = {move_of(pass), stripe, NEW(struct moved_block, stripe->count)};
    int result = copy_piece(pass, &piece);

    free(piece.blocks);
    return result;
}

static bool passes_hole(struct pass *pass, uint64_t row)
{
    return move_of(pass)->zeros && pass_expects_zeros(pass, row);
}

static void rewrite_records(struct pass *pass)
{
    for (uint64_t row = pass->zone.first; row < pass->zone.end;
         row += records_per_page(pass->job->array->label))
        rewrite_page(move_of(pass), row);
}

/* A copy is found by its checksum, so one that cannot be read does no harm as zeros. */
static int copy_end_copies(const struct move *move)
{
    struct array *array = move->array;
    struct area area = copies_area_of(array, move->member);
    size_t size = array->label->block_size;

    for (uint64_t at = area.start; at < area.end; at += size) {
        if (move_check(move) || job_stop_if_told(move->job))
            return -1;

        uint8_t *bytes = arena_take_surely(array->env->metadata, size);

        if (disk_read(move->from, bytes, at, size) && !move->from->dead)
            memset(bytes, 0, size);

        int error = move->from->dead ? 0 : disk_write(move->to, bytes, at, size);

        move->to->mirror_error = move->to->mirror_error ?: error;
        arena_give(array->env->metadata, bytes, size);
    }
    return move_check(move);
}

static int walk(const struct move *move, bool compares)
{
    const struct array *array = move->array;
    const struct member *member = move->member;
    bool data = is_bare_data(array, member);
    struct move_pass copy = {
        .pass = {.job = move->job,
                 .end =
                     data ? divide_up(member->extent, array->label->block_size) : pass_rows(array),
                 .unrecorded_too = data,
                 .visit = copy_stripe,
                 .loaded = rewrite_records,
                 .passes_hole = passes_hole,
                 .checkpoint = pass_note_nothing},
        .move = move,
        .compares = compares};

    copy.pass.reads[member->index] = true;
    return pass_run(&copy.pass);
}

int move_recognise(const struct move *move)
{
    return walk(move, true);
}

int move_copy(const struct move *move)
{
    return walk(move, false) ?: move->from == move->member->metadev ? copy_end_copies(move) : 0;
}

static bool is_marked(const struct block_record *record)
{
    return record->state == BLOCK_DAMAGED || record->state == BLOCK_LOST;
}

static bool row_has_mark(struct pass *pass, uint64_t row)
{
    return is_marked(&record_of(pass->job->array, row)[move_of(pass)->member->index]);
}

static int recheck_online(struct pass *pass, struct stripe *stripe)
{
    for (unsigned i = 0; i < stripe->count; i++) {
        unsigned c = column_of(move_of(pass), stripe, i);

        stripe_cell(stripe, i, c)->wanted = is_marked(&stripe_record(stripe, i)[c]);
    }
    return online_fetch(stripe) ?: online_mark(stripe);
}

static int recheck_offline(struct pass *pass, struct stripe *stripe)
{
    int result = pass_read(pass, stripe, ALSO_NOTHING);

    for (unsigned i = 0; !result && i < stripe->count; i++) {
        struct block_record blocks[MAX_COLUMNS];

        row_marks(stripe, i, OUTLOOK_UNEXAMINED, blocks);
        record_change(stripe->array, stripe_row(stripe, i), blocks);
    }
    return result;
}

int move_clear_marks(const struct move *move)
{
    bool online = move->array->view->online;
    struct move_pass recheck = {.pass = {.job = move->job,
                                         .end = pass_rows(move->array),
                                         .marked_only = true,
                                         .wants = row_has_mark,
                                         .visit = online ? recheck_online : recheck_offline,
                                         .checkpoint = online ? NULL : pass_note_nothing},
                                .move = move};

    recheck.pass.reads[move->member->index] = true;
    return pass_run(&recheck.pass);
}
