#include "volume/group.h"

#include "journal/journal_entry.h"
#include "layout/geometry.h"
#include "membership/counters.h"
#include "membership/member.h"
#include "membership/slowness.h"
#include "policy/online.h"

#include <errno.h>

#define MAX_FRAGMENTS 256
#define GATHER_STEP (2 * MILLISECOND)
#define LONGEST_GATHER (200 * MILLISECOND)

/* The rows of a group that a fragment touches; false if there are none. It widens what is given. */
static bool widen_rows(const struct volume *volume, const struct fragment *fragment, uint64_t group,
                       uint64_t *first, uint64_t *end)
{
    const struct label *label = volume->array->label;
    uint64_t row = group * volume->array->stripes->group_rows;
    bool any = false;

    for (unsigned c = fragment->first_column; c < fragment->end_column; c++) {
        uint64_t start = geometry_export_offset(label, row, c);
        uint64_t from = MAX(start, fragment->offset);
        uint64_t to = MIN(start + (uint64_t)volume->array->stripes->group_rows * label->block_size,
                          fragment->offset + fragment->length);

        if (from >= to)
            continue;
        *first = MIN(*first, row + (from - start) / label->block_size);
        *end = MAX(*end, row + divide_up(to - start, label->block_size));
        any = true;
    }
    return any;
}

/* After -EAGAIN the findings may be a faulty device's, and the next try makes its own. */
static void count_repairs(const struct stripe *stripe, int result)
{
    for (unsigned i = 0; result != -EAGAIN && i < stripe->count; i++)
        for (unsigned c = 0; c < stripe->array->columns; c++) {
            const struct cell *cell = stripe_cell(stripe, i, c);

            if (!cell->faulty)
                continue;

            const struct member *member = member_at(stripe->array, stripe_row(stripe, i), c);
            struct block_counters *blocks = &stripe->array->counters->blocks[member->path];

            if (member->state != MEMBER_OK)
                continue;
            blocks->damaged++;
            blocks->repaired += cell->healed;
        }
}

/* Only in rows that are known to be whole, and only while parity covers all that are slow or out.
 */
static void bypass_slow_members(struct stripe *stripe)
{
    const struct array *array = stripe->array;
    unsigned slow = 0;

    FOR_EACH_MEMBER (array, member)
        slow += member_is_slow(array, member);
    if (!slow || slow + members_out(array) > array_tolerance(array))
        return;
    for (unsigned i = 0; i < stripe->count; i++) {
        bool whole = !row_is_marked(array, stripe_record(stripe, i));

        for (unsigned c = 0; whole && c < array->columns; c++) {
            struct cell *cell = stripe_cell(stripe, i, c);

            cell->bypass = member_is_slow(array, stripe_member(stripe, i, c));
            if (cell->bypass && cell->wanted)
                REACHED(array->env, bypasses);
        }
    }
}

static int read_blocks(struct stripe *stripe, const struct fragment *fragment)
{
    const struct label *label = stripe->array->label;
    bool lost = false;

    for (unsigned i = 0; i < stripe->count; i++)
        for (unsigned c = fragment->first_column; c < fragment->end_column; c++) {
            uint64_t start = geometry_export_offset(label, stripe_row(stripe, i), c);

            if (start + label->block_size <= fragment->offset ||
                start >= fragment->offset + fragment->length)
                continue;
            stripe_cell(stripe, i, c)->wanted = true;
            stripe_cell(stripe, i, c)->bytes =
                (uint8_t *)fragment->data + (int64_t)(start - fragment->offset);
        }
    bypass_slow_members(stripe);

    int result = online_fetch(stripe);

    for (unsigned i = 0; !result && i < stripe->count; i++)
        for (unsigned c = fragment->first_column; c < fragment->end_column; c++)
            lost |= stripe_cell(stripe, i, c)->wanted &&
                    (stripe_cell(stripe, i, c)->state != CELL_GOOD ||
                     stripe_record(stripe, i)[c].state == BLOCK_VOID);
    if (!result)
        result = online_mark(stripe);
    return result ? result : lost ? -EIO : 0;
}

int read_group(const struct client_request *request, uint64_t group)
{
    uint64_t first = UINT64_MAX, end = 0;

    if (!widen_rows(request->volume, &request->fragment, group, &first, &end))
        return 0;

    struct stripe stripe = {request->volume->array, first, (unsigned)(end - first), ROWS_SHARED,
                            .heals = true};
    int result = stripe_begin(&stripe);

    if (!result) {
        result = read_blocks(&stripe, &request->fragment);
        count_repairs(&stripe, result);
    }
    stripe_end(&stripe);
    return result;
}

/* Every metadata device carries each changed block of an inplace row, and one row must fit in an
 * entry. */
static unsigned take_fragments(const struct volume *volume, struct group_lock *lock,
                               struct fragment **fragments)
{
    const struct label *label = volume->array->label;
    size_t room =
        (journal_entry_limit(label) - journal_head_bytes(label, 1)) / label->block_size - 1;
    bool seen[MAX_DATA] = {0};
    unsigned count = 0, columns = 0;

    for (struct fragment *fragment;
         count < MAX_FRAGMENTS && (fragment = STAILQ_FIRST(&lock->fragments));) {
        columns += !seen[fragment->first_column];
        if (count && columns > room)
            break;
        seen[fragment->first_column] = true;
        fragments[count++] = fragment;
        STAILQ_REMOVE_HEAD(&lock->fragments, link);
    }
    return count;
}

static void write_fragments(struct volume *volume, struct group_lock *lock)
{
    struct fragment *fragments[MAX_FRAGMENTS];
    unsigned count = take_fragments(volume, lock, fragments);
    uint64_t first = UINT64_MAX, end = 0;
    int result = -EAGAIN;

    for (unsigned p = 0; p < count; p++)
        widen_rows(volume, fragments[p], lock->group, &first, &end);
    while (result == -EAGAIN) {
        struct stripe stripe = {volume->array, first, (unsigned)(end - first), ROWS_LOCKED,
                                .heals = true};

        result = stripe_begin(&stripe);
        if (!result) {
            result = stripe_update(&stripe, fragments, count, NULL);
            count_repairs(&stripe, result);
        }
        stripe_end(&stripe);
    }
    for (unsigned p = 0; p < count; p++) {
        fragments[p]->result = result ? result : fragments[p]->result;
        fragments[p]->done = true;
    }
}

/* Rows with no records read as zeros, unless an earlier write to them has yet to land. */
static bool stays_zero(const struct volume *volume, uint64_t group, uint64_t first, uint64_t end)
{
    for (uint64_t row = first; row < end; row = recorded_stretch_end(volume->array, row))
        if (row_is_recorded(volume->array, row))
            return false;
    return volume->array->layout->thin && !group_has_writer(volume->array, group);
}

/* Whether the bytes after a fragment lie in the same rows. */
static bool ends_within(const struct array *array, const struct fragment *fragment, uint64_t group)
{
    uint64_t end = fragment->offset + fragment->length;
    uint64_t row = group * array->stripes->group_rows;

    return end <= geometry_export_offset(array->label, row, fragment->end_column - 1);
}

/* Writing rows in two halves costs reads and two transactions, so a stream's first half waits for
 * the second. That may come only once an earlier write has been answered. But earlier writes may
 * also be waiting for this lock, so the wait has an end in any case. */
static void await_rest(const struct client_request *request, struct group_lock *lock)
{
    struct array *array = request->volume->array;

    loop_exclusive(array->loop); /* `writes` is the main thread's */

    int64_t time = MIN(2 * log_commit_queue(array)->commit_time, LONGEST_GATHER);
    int64_t deadline = loop_deadline(array->loop, time);

    REACHED(array->env, halves_awaited);
    while (lock->expects_more) {
        bool others = *request->writes > lock->users;

        if (loop_wait(array->loop, &lock->gathering,
                      loop_deadline(array->loop, MIN(time, GATHER_STEP))))
            REACHED(array->env, halves_joined);
        else if (!others || loop_now(array->loop) >= deadline)
            return;
    }
}

/* Whoever gets the lock writes all that waits for it, so small writes gather into whole rows. */
int write_group(const struct client_request *request, uint64_t group)
{
    struct volume *volume = request->volume;
    struct fragment fragment = request->fragment;
    uint64_t first = UINT64_MAX, end = 0;

    if (!widen_rows(volume, &fragment, group, &first, &end) ||
        (!fragment.data && stays_zero(volume, group, first, end)))
        return 0;

    struct group_lock *lock = group_find(volume->array, group);
    struct commit_queue *queue = log_commit_queue(volume->array);

    STAILQ_INSERT_TAIL(&lock->fragments, &fragment, link);
    lock->expects_more = request->streams && ends_within(volume->array, &fragment, group);
    loop_wake(&lock->gathering);
    queue->writers++;
    group_lock(volume->array, lock, true);
    if (!fragment.done && lock->expects_more)
        await_rest(request, lock);
    else if (!fragment.done)
        loop_yield(volume->array->loop);
    while (!fragment.done)
        write_fragments(volume, lock);
    queue->writers--;
    group_unlock(volume->array, lock);
    return fragment.result;
}
