#include "job/pass.h"

#include "job/steps.h"
#include "layout/geometry.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/transitions.h"
#include "policy/mismatch.h"

#include <errno.h>

/* A checkpoint drains the pipeline, so it waits for a twentieth of the rows and the shorter time,
 * or else for the longer time. Where flushes are slow, the shorter time grows to keep their share
 * small; but under a rate limit they cost nothing. */
#define CHECKPOINT_PARTS 20
#define CHECKPOINT_SOONEST (250 * MILLISECOND)
#define CHECKPOINT_LATEST (30 * SECOND)
#define CHECKPOINT_ONE_IN 32
#define THROTTLED_REQUESTS_A_SECOND 10
#define CLIENTS_BUSY (100 * MILLISECOND) /* since their last request */
#define MAX_REST SECOND
#define JOINED_ZONES 64

static void add_counts(struct counts *sum, const struct counts *part, unsigned columns)
{
    for (unsigned c = 0; c < columns; c++) {
        sum->changed[c] += part->changed[c];
        sum->damaged[c] += part->damaged[c];
        sum->unknown[c] += part->unknown[c];
        sum->repaired[c] += part->repaired[c];
    }
}

/* A member whose rebuild cannot go on waits for the operator, or the daemon would start the rebuild
 * again and again, and keep those of other members from ending. */
static int refuse(struct job *job, const struct refusal *refusal)
{
    const struct member *member = refusal->member;
    struct faults faults = {0};

    if (refusal->occupied)
        return job_refuse(job, ADVISE_OCCUPIED, member, "");

    struct error message = unsaved_message(job, member, &refusal->error, true);

    job_fail_with(job, &message);
    if (member->state == MEMBER_REBUILDING) {
        member_change(job->array, member, ON_FAILURE);
        faults.blocks[member->index] = -ECANCELED;
        faults_fail_members(job->array, &faults);
    }
    return -1;
}

/* Carries as many of the rows as one slot holds. Returns how many are done, or -1. */
static int run_request(struct pass *pass, const uint64_t *rows, unsigned count)
{
    struct job *job = pass->job;
    struct array *array = job->array;
    struct counts counts = {0};
    struct refusal refusal = {0};
    struct slot slot = {0};

    if (slot_take(array->env->compute, pass->slot_columns, array->label->block_size, count, &slot))
        return job_fail(job, "one row of %s does not fit in the buffers; raise memory", job->name);
    slot_trace(&slot, job->trace);

    struct stripe stripe = {array,
                            rows[0],
                            slot.rows,
                            ROWS_EXCLUSIVE,
                            .heals = true,
                            .slot = &slot,
                            .rows = rows,
                            .place = pass->place,
                            .copies = array->view->online ? NULL : &job->copies,
                            .counts = &counts,
                            .lost = job->lost,
                            .refusal = &refusal,
                            .no_save = job->request.no_save};
    int result = stripe_begin(&stripe) ?: pass->visit(pass, &stripe);

    job->read_bytes += stripe.read_bytes;
    job->written_bytes += stripe.written_bytes;
    stripe_end(&stripe);
    slot_give(array->env->compute, &slot);
    if (refusal.member)
        return refuse(job, &refusal);
    if (result == -ENOSPC)
        return job_fail(
            job, "a member of %s is on a full filesystem; make room, then run the command again",
            job->name);
    if (result)
        return result == -EAGAIN ? 0 : -1;
    add_counts(&job->counts, &counts, array->columns);
    return (int)stripe.count;
}

static bool checkpoint_due(const struct pass *pass)
{
    int64_t age = loop_now(pass->job->loop) - pass->checkpoint_time;
    uint64_t rows = pass->next - pass->checkpoint_row;
    int64_t cost = pass->job->array->spec.rate_limit ? 0 : pass->checkpoint_cost;

    if (!pass->checkpoint || !rows)
        return false;
    return pass->checkpoint_at_once || age >= CHECKPOINT_LATEST ||
           (age >= MAX(CHECKPOINT_SOONEST, CHECKPOINT_ONE_IN * cost) &&
            rows >= pass->end / CHECKPOINT_PARTS);
}

static bool must_drain(const struct pass *pass)
{
    return pass->failed || job_must_stop(pass->job) || pass->job->paused || checkpoint_due(pass);
}

uint64_t pass_rows(const struct array *array)
{
    return array->view->online ? geometry_rows(array->label) : array->label->recorded_rows;
}

int pass_read(const struct pass *pass, struct stripe *stripe, enum also also)
{
    const struct array *array = stripe->array;

    for (unsigned i = 0; !array->view->online && i < stripe->count; i++)
        for (unsigned c = 0; c < array->columns; c++)
            stripe_cell(stripe, i, c)->to_read |= pass->reads[c];
    return stripe_read(stripe, also) ?: mismatch_policy(array)->resolve(stripe);
}

void pass_note_nothing(struct pass *pass, uint64_t row)
{
    (void)pass, (void)row;
}

bool pass_expects_zeros(struct pass *pass, uint64_t row)
{
    const struct array *array = pass->job->array;
    const struct block_record *blocks = record_of(array, row);

    for (unsigned c = 0; c < array->columns; c++)
        if (pass->reads[c] && blocks[c].sum != array->zero_sum)
            return false;
    return !row_is_marked(array, blocks);
}

static bool is_wanted(struct pass *pass, uint64_t row)
{
    uint64_t bit = row - pass->holes_first;

    if (pass->zone.array && pass->wants && !pass->wants(pass, row))
        return false;
    return bit >= MAX_HOLE_BLOCKS || !isset(pass->holes.bits, bit) || !pass->passes_hole(pass, row);
}

static uint64_t bytes_to_read(const struct pass *pass, uint64_t first, uint64_t end)
{
    const struct array *array = pass->job->array;
    bool all = !array->view->online || pass->unrecorded_too;

    return (all ? end - first : count_recorded_rows(array, first, end)) * pass->row_bytes;
}

/* Takes the next rows that are wanted, and books their reads against the rate limit. */
static unsigned claim(struct pass *pass, uint64_t *rows, unsigned most, uint64_t *booked)
{
    const struct array *array = pass->job->array;
    uint64_t rate = array->spec.rate_limit;
    uint64_t bytes = 0;
    unsigned count = 0;

    for (; pass->next < pass->zone_end && count < most; pass->next++) {
        if (rate && bytes > rate / THROTTLED_REQUESTS_A_SECOND)
            break;
        if (!is_wanted(pass, pass->next))
            continue;
        rows[count++] = pass->next;
        for (unsigned c = 0; rate && c < array->columns; c++)
            bytes += pass->reads[c] ? member_bytes(array, &array->members[c], pass->next) : 0;
    }
    meter_book(&pass->meter, bytes);
    *booked = bytes;
    return count;
}

static void carry_rows(struct pass *pass, uint64_t *rows, unsigned most)
{
    uint64_t from = pass->next, booked;
    unsigned count = claim(pass, rows, most, &booked);
    uint64_t covered = bytes_to_read(pass, from, pass->next);

    for (unsigned done = 0; done < count && !pass->failed;) {
        int result = run_request(pass, rows + done, count - done);

        pass->failed |= result < 0;
        done += (unsigned)MAX(result, 0);
    }
    meter_advance(&pass->meter, covered, booked);
}

static bool has_rows(const struct pass *pass)
{
    return pass->next < pass->zone_end && !must_drain(pass);
}

static bool is_throttled(const struct job *job)
{
    return job->array->spec.rate_limit && loop_now(job->loop) < job->next_read;
}

/* While clients are busy, one request runs at a time, and then rests as long as it took. It holds
 * no slot meanwhile, since other arrays' jobs and clients' writes need those. */
static void carry_in_turn(struct pass *pass, uint64_t *rows, unsigned most)
{
    struct array *array = pass->job->array;
    struct loop *loop = array->loop;

    /* A rebuild changes every page of records that it passes, faster than they are stored
     * otherwise. */
    while (array->view->online && records_dirtiness(array) > array->records->limit &&
           !log_checkpoint(array))
        continue;

    bool busy = array->view->online && array->stripes->last_client >= loop_now(loop) - CLIENTS_BUSY;

    if (busy)
        lock_take(loop, &pass->turn);

    int64_t began = loop_now(loop);

    if (has_rows(pass) && !is_throttled(pass->job))
        carry_rows(pass, rows, most);
    if (!busy)
        return;
    loop_wait(loop, NULL, loop_now(loop) + MIN(loop_now(loop) - began, MAX_REST));
    lock_give(&pass->turn);
}

static void work(void *arg, unsigned worker)
{
    struct pass *pass = arg;
    struct job *job = pass->job;
    struct array *array = job->array;
    unsigned most =
        compute_max_rows(array->env->compute, pass->slot_columns, array->label->block_size);
    uint64_t *rows = NEW(uint64_t, most);

    (void)worker;
    while (has_rows(pass)) {
        if (is_throttled(job))
            loop_wait(job->loop, &job->controls, job->next_read);
        else
            carry_in_turn(pass, rows, most);
    }
    free(rows);
}

/* Offline, the log knows nothing of what a repair or a rebuild has written to data members. */
static int make_durable(struct pass *pass)
{
    struct array *array = pass->job->array;

    FOR_EACH_BARE_DATA (array, member) {
        int result = !array->view->online && member->disk->writable ? disk_flush(member->disk) : 0;

        if (result)
            return job_fail_write(pass->job, member, result);
    }
    return log_checkpoint(array);
}

static int checkpoint(struct pass *pass)
{
    int64_t began = loop_now(pass->job->loop);

    if (make_durable(pass))
        return -1;
    pass->checkpoint(pass, pass->next);
    if (pass->failed || labels_commit(pass->job->array))
        return -1;
    pass->checkpoint_at_once = false;
    pass->checkpoint_row = pass->next;
    pass->checkpoint_time = loop_now(pass->job->loop);
    pass->checkpoint_cost = pass->checkpoint_time - began;
    return 0;
}

static void find_holes(struct pass *pass)
{
    bool columns[MAX_COLUMNS];

    if (!pass->passes_hole || pass->job->array->view->online)
        return;
    for (unsigned c = 0; c < MAX_COLUMNS; c++)
        columns[c] = pass->reads[c] || pass->writes[c];
    pass->holes_first = pass->next;
    holes_find(pass->job->array, columns, pass->next, pass->zone_end, &pass->holes);
}

static bool skips(struct pass *pass, uint64_t first, uint64_t end)
{
    const struct array *array = pass->job->array;
    unsigned group_rows = array->stripes->group_rows;

    if (pass->marked_only)
        return !zone_is_marked(array, first);
    if (!array->view->online)
        return pass->skips && pass->skips(pass, first, end);
    /* A client's first write to a row has no record while it is under way, but it has a lock. */
    return !bytes_to_read(pass, first, end) &&
           !groups_in_use(array, first / group_rows, (end - 1) / group_rows);
}

static uint64_t end_of_zone(const struct pass *pass, uint64_t row)
{
    return MIN(pass->end, round_up(row + 1, geometry_zone_rows(pass->job->array->label)));
}

/* The pipeline drains at `zone_end`. Online no zone is held, so it need not at the end of each. */
static void join_zones(struct pass *pass)
{
    for (unsigned n = 1; n < JOINED_ZONES && pass->zone_end < pass->end; n++) {
        uint64_t end = end_of_zone(pass, pass->zone_end);

        if (skips(pass, pass->zone_end, end))
            break;
        pass->zone_end = end;
    }
}

static int next_zone(struct pass *pass)
{
    struct array *array = pass->job->array;
    uint64_t end = end_of_zone(pass, pass->next);

    pass->zone_end = end;
    if (skips(pass, pass->next, end)) {
        meter_advance(&pass->meter, bytes_to_read(pass, pass->next, end), 0);
        pass->next = end;
        return 0;
    }
    if (array->view->online) {
        join_zones(pass);
        return 0;
    }
    if ((records_dirtiness(array) && make_durable(pass)) ||
        records_hold(&pass->zone, array, pass->next, end))
        return -1;
    if (pass->loaded)
        pass->loaded(pass);
    find_holes(pass);
    return 0;
}

static int walk(struct pass *pass)
{
    struct job *job = pass->job;
    struct array *array = job->array;

    while (pass->next < pass->end) {
        if (pass->checkpoint && must_drain(pass) && checkpoint(pass))
            return -1;

        bool paused = job->paused;

        while (job->paused && !job_must_stop(job))
            loop_wait(job->loop, &job->controls, NEVER);
        if (job_stop_if_told(job))
            return -1;
        if (paused && pass->next < pass->zone_end)
            find_holes(pass);
        if (pass->next >= pass->zone_end && next_zone(pass))
            return -1;
        if (pass->next < pass->zone_end)
            parallel(job->loop, compute_depth(array->env->compute), work, pass);
        if (pass->failed)
            return -1;
    }
    return pass->checkpoint ? checkpoint(pass) : 0;
}

int pass_run(struct pass *pass)
{
    struct job *job = pass->job;
    const struct array *array = job->array;

    for (unsigned c = 0; c < array->columns; c++) {
        pass->reads[c] |= array->view->online;
        pass->place[c] = (uint8_t)pass->slot_columns;
        pass->slot_columns += pass->reads[c] || !pass->narrow;
        pass->row_bytes += pass->reads[c] ? array->label->block_size : 0;
    }
    pass->slot_columns += pass->narrow ? 0 : array->m;
    pass->first = MIN(pass->first, pass->end);
    pass->next = pass->checkpoint_row = pass->first;
    pass->checkpoint_time = loop_now(job->loop);
    meter_start(&pass->meter, job, bytes_to_read(pass, 0, pass->first),
                bytes_to_read(pass, pass->first, pass->end));

    int result = walk(pass);

    records_release(&pass->zone);
    return result;
}
