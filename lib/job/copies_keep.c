/*
 * A copy that matches its record is overwritten only where room is short, and then for a better
 * one. An area that moves is filled and flushed before a label points to it, and the old one is
 * erased after that. So a power cut costs no copy. A metadata device that cannot take its copies is
 * noted as lacking them, and stays in service: its parity is worth more.
 */
#include "device/run.h"
#include "ends/copies_status.h"
#include "job/copies_room.h"
#include "job/steps.h"
#include "layout/geometry.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/room.h"

#define CHUNK_BYTES MAX_BLOCK_SIZE
#define CHUNK_BLOCKS 32

/* One metadata device's area, while it is brought up to date. */
struct shelf {
    const struct member *member;
    struct area old, area;
    uint64_t old_size;     /* past this, the file has just been extended */
    unsigned slots, found; /* `found` is the copies that it had */
    uint8_t *taken, *junk; /* a bit for each slot */
    unsigned first_free;
    enum shortfall trouble;
};

/* Blocks that are read together, and then written together. */
struct chunk {
    unsigned count, blocks[CHUNK_BLOCKS];
    bool fetched[CHUNK_BLOCKS];
    uint8_t bytes[CHUNK_BYTES];
};

struct keeping {
    struct job *job;
    struct array *array;
    size_t block;
    uint64_t rows; /* that parity needs room for */
    struct copies copies;
    struct shelf shelves[MAX_PARITY]; /* of the active metadata devices */
    unsigned shelf_count;
    /* No block from these on has a second copy, or any copy, to give up. */
    unsigned doubled_end, kept_end;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is the name of a new variable. */
#define FOR_EACH_SHELF(keeping, each)                                                              \
    for (struct shelf *each = (keeping)->shelves;                                                  \
         each < (keeping)->shelves + (keeping)->shelf_count; each++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A cancel does not count: the work is short, and no job would be resumed to finish it. */
static bool must_stop(const struct keeping *keeping)
{
    return keeping->array->view->suspended || keeping->job->closing || keeping->job->displaced;
}

static uint64_t *place_on(const struct keeping *keeping, const struct shelf *shelf, unsigned n)
{
    return copies_place(&keeping->copies, n, shelf->member);
}

static bool is_on(const struct keeping *keeping, const struct shelf *shelf, unsigned n)
{
    return area_holds(shelf->area, *place_on(keeping, shelf, n));
}

static unsigned holders(struct keeping *keeping, unsigned n)
{
    unsigned count = 0;

    FOR_EACH_SHELF (keeping, shelf)
        count += is_on(keeping, shelf, n);
    return count;
}

static unsigned count_within(const struct keeping *keeping, const struct shelf *shelf,
                             struct area area)
{
    unsigned count = 0;

    for (unsigned n = 0; n < keeping->copies.count; n++)
        count += area_holds(area, *place_on(keeping, shelf, n));
    return count;
}

/* What lies from `blank_from` on is taken for zeros. */
static void scan_area(struct keeping *keeping, struct shelf *shelf, uint64_t blank_from)
{
    shelf->slots = (unsigned)(area_bytes(shelf->area) / keeping->block);
    free(shelf->taken);
    free(shelf->junk);
    shelf->taken = NEW(uint8_t, shelf->slots / 8 + 1);
    shelf->junk = NEW(uint8_t, shelf->slots / 8 + 1);
    for (unsigned n = 0; n < keeping->copies.count; n++)
        *place_on(keeping, shelf, n) = 0;
    copies_scan(&keeping->copies, shelf->member, shelf->area, (struct area){blank_from, UINT64_MAX},
                shelf->junk);
    for (unsigned n = 0; n < keeping->copies.count; n++)
        if (is_on(keeping, shelf, n))
            setbit(shelf->taken,
                   (*place_on(keeping, shelf, n) - shelf->area.start) / keeping->block);
}

/* Only samples have shown such a disk to be blank, so what lies outside our area is not ours. */
static bool is_occupied(const struct keeping *keeping, const struct shelf *shelf)
{
    if (!(entry_of(keeping->array, shelf->member)->flags & ENTRY_SAMPLED) ||
        shelf->member->metadev != shelf->member->disk)
        return false;
    for (unsigned slot = 0; slot < shelf->slots; slot++)
        if (isset(shelf->junk, slot) &&
            !area_holds(shelf->old, shelf->area.start + slot * keeping->block))
            return true;
    return false;
}

static void scan_shelf(void *arg, unsigned index)
{
    struct keeping *keeping = arg;
    struct shelf *shelf = &keeping->shelves[index];

    scan_area(keeping, shelf, shelf->old_size);
    if (is_occupied(keeping, shelf)) {
        shelf->trouble = SHORTFALL_OCCUPIED;
        shelf->area = area_overlap(shelf->area, shelf->old);
        scan_area(keeping, shelf, shelf->old_size);
    }
    copies_scan(&keeping->copies, shelf->member, shelf->old, shelf->area, NULL);
    shelf->found = count_within(keeping, shelf, (struct area){1, UINT64_MAX});
}

static bool takes_writes(const struct shelf *shelf)
{
    return shelf->member->active && shelf->trouble != SHORTFALL_UNWRITABLE;
}

static bool has_free_slot(struct shelf *shelf)
{
    while (shelf->first_free < shelf->slots && isset(shelf->taken, shelf->first_free))
        shelf->first_free++;
    return takes_writes(shelf) && shelf->first_free < shelf->slots;
}

static void take_free_slot(const struct keeping *keeping, struct shelf *shelf, unsigned n)
{
    setbit(shelf->taken, shelf->first_free);
    clrbit(shelf->junk, shelf->first_free);
    *place_on(keeping, shelf, n) = shelf->area.start + shelf->first_free * keeping->block;
}

/* The block that gives up a slot to `n`: the least of those with two copies, or else the least of
 * all, if that is worth less. -1 if there is none. */
static int find_victim(struct keeping *keeping, unsigned n)
{
    while (keeping->doubled_end && holders(keeping, keeping->doubled_end - 1) < 2)
        keeping->doubled_end--;
    if (keeping->doubled_end)
        return (int)keeping->doubled_end - 1;
    while (keeping->kept_end > n && !holders(keeping, keeping->kept_end - 1))
        keeping->kept_end--;
    return keeping->kept_end > n + 1 ? (int)keeping->kept_end - 1 : -1;
}

/* Two rules for fill(). This one gives each block one copy, so that metadata devices with little
 * room share the load. Without `claim`, each only says whether it would. */
static bool place_first_copy(struct keeping *keeping, unsigned n, bool claim)
{
    if (holders(keeping, n))
        return false;
    FOR_EACH_SHELF (keeping, shelf) {
        if (!has_free_slot(shelf))
            continue;
        if (claim)
            take_free_slot(keeping, shelf, n);
        return true;
    }

    int victim = find_victim(keeping, n);

    FOR_EACH_SHELF (keeping, shelf) {
        if (victim < 0 || !takes_writes(shelf) || !is_on(keeping, shelf, (unsigned)victim))
            continue;
        if (claim) {
            *place_on(keeping, shelf, n) = *place_on(keeping, shelf, (unsigned)victim);
            *place_on(keeping, shelf, (unsigned)victim) = 0;
        }
        return true;
    }
    return false;
}

static bool place_everywhere(struct keeping *keeping, unsigned n, bool claim)
{
    bool any = false;

    FOR_EACH_SHELF (keeping, shelf) {
        if (is_on(keeping, shelf, n) || !has_free_slot(shelf))
            continue;
        if (claim)
            take_free_slot(keeping, shelf, n);
        any = true;
    }
    return any;
}

typedef bool placing(struct keeping *keeping, unsigned n, bool claim);

static void write_chunk(struct keeping *keeping, const struct chunk *chunk, placing *place)
{
    struct array *array = keeping->array;
    size_t length = chunk->count * keeping->block;
    struct group group = {.io = &array->env->io};
    bool had[MAX_PARITY][CHUNK_BLOCKS] = {0};
    int errors[MAX_PARITY] = {0};

    for (unsigned i = 0; i < chunk->count; i++) {
        for (unsigned s = 0; s < keeping->shelf_count; s++)
            had[s][i] = is_on(keeping, &keeping->shelves[s], chunk->blocks[i]);
        if (chunk->fetched[i])
            place(keeping, chunk->blocks[i], true);
    }

    uint8_t *loan = memcpy(arena_take_surely(array->env->metadata, length), chunk->bytes, length);

    for (unsigned s = 0; s < keeping->shelf_count; s++) {
        const struct shelf *shelf = &keeping->shelves[s];
        struct run run = {&group, shelf->member->metadev, &errors[s], .writing = true};

        for (unsigned i = 0; i < chunk->count; i++)
            if (!had[s][i] && is_on(keeping, shelf, chunk->blocks[i]))
                run_add(&run, loan + i * keeping->block,
                        *place_on(keeping, shelf, chunk->blocks[i]), keeping->block);
        run_end(&run);
    }
    group_wait(&group);
    arena_give(array->env->metadata, loan, length);
    for (unsigned s = 0; s < keeping->shelf_count; s++)
        if (errors[s])
            keeping->shelves[s].trouble = SHORTFALL_UNWRITABLE;
}

struct filling {
    struct keeping *keeping;
    placing *place;
    struct chunk *to_write, *to_read;
};

/* The first fiber writes one chunk, while each of the others reads a block of the next. */
static void write_or_read(void *arg, unsigned index)
{
    const struct filling *filling = arg;
    struct keeping *keeping = filling->keeping;
    struct chunk *chunk = filling->to_read;

    if (index) {
        unsigned n = chunk->blocks[index - 1];
        uint8_t *bytes = chunk->bytes + (index - 1) * keeping->block;

        chunk->fetched[index - 1] = copies_read(&keeping->copies, n, bytes) ||
                                    copies_read_original(&keeping->copies, n, bytes);
    } else if (filling->to_write->count) {
        write_chunk(keeping, filling->to_write, filling->place);
    }
}

static void fill(struct keeping *keeping, placing *place)
{
    unsigned most = (unsigned)MIN(CHUNK_BLOCKS, CHUNK_BYTES / keeping->block);
    struct chunk *chunks = NEW(struct chunk, 2);

    for (unsigned n = 0, turn = 0; !must_stop(keeping); turn = !turn) {
        struct chunk *next = &chunks[turn], *last = &chunks[!turn];

        for (next->count = 0; n < keeping->copies.count && next->count < most; n++)
            if (place(keeping, n, false))
                next->blocks[next->count++] = n;
        if (!next->count && !last->count)
            break;
        parallel(keeping->array->loop, 1 + next->count, write_or_read,
                 &(struct filling){keeping, place, last, next});
    }
    free(chunks);
}

/* A stale copy may be of a LUKS header with a passphrase that has been withdrawn. */
static void finish_shelf(void *arg, unsigned index)
{
    struct keeping *keeping = arg;
    struct shelf *shelf = &keeping->shelves[index];
    struct disk *metadev = shelf->member->metadev;
    int result = 0;

    for (unsigned slot = 0, end; !result && takes_writes(shelf) && slot < shelf->slots;
         slot = end + 1) {
        for (end = slot; end < shelf->slots && isset(shelf->junk, end);)
            end++;
        result = copies_erase(keeping->array, metadev,
                              (struct area){shelf->area.start + slot * keeping->block,
                                            shelf->area.start + end * keeping->block},
                              (struct area){0});
    }
    if (result || disk_flush(metadev))
        shelf->trouble = SHORTFALL_UNWRITABLE;
    /* After an error, and after repairing, only what can be read back counts. */
    if (shelf->trouble == SHORTFALL_UNWRITABLE || keeping->job->request.kind == JOB_SCRUB)
        scan_area(keeping, shelf, UINT64_MAX);
}

static enum shortfall shortfall_of(const struct keeping *keeping, const struct shelf *shelf,
                                   unsigned held)
{
    if (held == keeping->copies.count)
        return keeping->copies.omitted ? SHORTFALL_TOO_MANY : SHORTFALL_NONE;
    if (shelf->trouble)
        return shelf->trouble;
    return shelf->slots < keeping->copies.count ? SHORTFALL_NO_ROOM : SHORTFALL_NO_ORIGINAL;
}

/* `expected` is how many copies a scrub should have found there. */
static void report_shelf(struct keeping *keeping, const struct shelf *shelf, unsigned expected)
{
    const struct member *member = shelf->member;
    unsigned held = entry_of(keeping->array, member)->copies.held;

    if (shelf->found >= expected)
        return;
    keeping->job->counts.damaged[member->index] += expected - shelf->found;
    keeping->job->counts.repaired[member->index] += MIN(held, expected) - MIN(held, shelf->found);
    job_warn(keeping->job, "%u of the copies of the ends on %s %s damaged%s",
             expected - shelf->found, member->name, plural(expected - shelf->found, "was", "were"),
             held >= expected ? plural(expected - shelf->found, ", and has been rewritten",
                                       ", and have been rewritten")
                              : "");
}

static void note_none_held(struct array *array, const struct member *member)
{
    struct metadev_copies own = entry_of(array, member)->copies;

    own.held = 0;
    member_note_copies(array, member, own);
}

static void note_state(struct array *array, enum copies_state state, uint64_t digest)
{
    const struct label_copies *now = &array->label->copies;

    label_note_copies(array, (struct label_copies){state, now->wanted, now->kept, digest});
}

static void note_in_label(struct keeping *keeping, bool checks)
{
    struct array *array = keeping->array;
    struct label_copies summary = {array->label->copies.state,
                                   .wanted = keeping->copies.count + keeping->copies.omitted,
                                   .digest = keeping->copies.digest};

    FOR_EACH_PARITY (array, member)
        if (!member->active)
            note_none_held(array, member);
    FOR_EACH_SHELF (keeping, shelf) {
        unsigned expected = checks ? entry_of(array, shelf->member)->copies.held : 0;
        unsigned held = count_within(keeping, shelf, shelf->area);

        member_note_copies(array, shelf->member,
                           (struct metadev_copies){shelf->area.start, shelf->slots, held,
                                                   shortfall_of(keeping, shelf, held)});
        report_shelf(keeping, shelf, expected);
    }

    for (unsigned n = 0; n < keeping->copies.count; n++)
        summary.kept += holders(keeping, n) > 0;
    label_note_copies(array, summary);
}

/* An area that only grows is in the label before it is written to, so that a torn copy in it does
 * not pass for a stranger's bytes. */
static int announce(struct keeping *keeping)
{
    FOR_EACH_SHELF (keeping, shelf) {
        struct metadev_copies own = entry_of(keeping->array, shelf->member)->copies;

        if (area_bytes(area_overlap(shelf->old, shelf->area)) < area_bytes(shelf->old))
            continue;
        own.offset = shelf->area.start;
        own.slots = shelf->slots;
        member_note_copies(keeping->array, shelf->member, own);
    }
    note_state(keeping->array, COPIES_OUTDATED, 0);
    return labels_commit(keeping->array);
}

static bool is_complete(const struct keeping *keeping, const struct shelf *shelf)
{
    return shelf->area.start == shelf->old.start && shelf->area.end == shelf->old.end &&
           entry_of(keeping->array, shelf->member)->copies.held ==
               keeping->copies.count + keeping->copies.omitted;
}

static bool is_flawless(const struct keeping *keeping, const struct shelf *shelf)
{
    return is_complete(keeping, shelf) && shelf->found == keeping->copies.count &&
           is_all_zeros(shelf->junk, shelf->slots / 8 + 1);
}

static bool all_shelves(struct keeping *keeping,
                        bool (*test)(const struct keeping *, const struct shelf *))
{
    FOR_EACH_SHELF (keeping, shelf)
        if (!test(keeping, shelf))
            return false;
    return true;
}

static int update(struct keeping *keeping)
{
    struct array *array = keeping->array;
    bool same = array->label->copies.digest == keeping->copies.digest;
    bool scrubs = keeping->job->request.kind == JOB_SCRUB;
    bool any_roomy = false, extended = false;

    FOR_EACH_PARITY (array, member)
        if (member->active)
            keeping->shelves[keeping->shelf_count++] =
                (struct shelf){.member = member,
                               .old = copies_area_of(array, member),
                               .old_size = member->metadev->info.stamp.size};
    copies_extend_files(array, keeping->copies.count, keeping->rows);
    FOR_EACH_SHELF (keeping, shelf) {
        shelf->area = copies_plan_area(array, shelf->member, keeping->copies.count, keeping->rows);
        extended |= shelf->old_size != shelf->member->metadev->info.stamp.size;
    }
    if (extended && labels_commit(array))
        return -1;
    if (same && keeping->job->request.kind == JOB_SYNC && all_shelves(keeping, is_complete))
        return 0;
    parallel(array->loop, keeping->shelf_count, scan_shelf, keeping);
    if (same && all_shelves(keeping, is_flawless))
        return 0;
    if (announce(keeping))
        return -1;
    FOR_EACH_SHELF (keeping, shelf)
        any_roomy |= shelf->slots >= keeping->copies.count;
    if (!any_roomy)
        fill(keeping, place_first_copy);
    fill(keeping, place_everywhere);
    if (must_stop(keeping))
        return -1;
    parallel(array->loop, keeping->shelf_count, finish_shelf, keeping);
    note_in_label(keeping, same && scrubs);
    if (labels_commit(array))
        return -1;
    FOR_EACH_SHELF (keeping, shelf)
        if (shelf->member->active)
            copies_erase(array, shelf->member->metadev, shelf->old, shelf->area);
    return 0;
}

static int keep(struct job *job, uint64_t rows)
{
    struct array *array = job->array;
    struct keeping keeping = {
        .job = job, .array = array, .block = array->label->block_size, .rows = rows};
    struct partitions *partitions = NEW(struct partitions, array->k);

    FOR_EACH_BARE_DATA (array, member)
        copies_find_partitions(array, member, &partitions[member->index]);

    /* A volume's latest records reach the metadata devices with a checkpoint. */
    int result = array->view->online ? log_checkpoint(array) : 0;

    result = result ?: copies_list(&keeping.copies, array, partitions);
    free(partitions);
    keeping.doubled_end = keeping.kept_end = keeping.copies.count;
    result = result ?: update(&keeping);
    FOR_EACH_SHELF (&keeping, shelf) {
        free(shelf->taken);
        free(shelf->junk);
    }
    copies_free(&keeping.copies);
    if (!result)
        return 0;
    if (array->view->suspended)
        return job_fail_with(job, &array->view->fault);
    return job_fail(job, "the %s of %s was stopped; run it again to finish it",
                    job_word(job->request.kind), job->name);
}

int copies_make_way(struct job *job, uint64_t rows)
{
    FOR_EACH_PARITY (job->array, member)
        if (member->active && copies_are_in_the_way(job->array, member, rows))
            return keep(job, rows);
    return 0;
}

/* While anything is out or undecided, a copy may be the only way back. */
static void give_up(struct job *job)
{
    struct array *array = job->array;

    if (job->failed || members_out(array))
        return;
    FOR_EACH_BARE_DATA (array, member)
        if (job->counts.unknown[member->index])
            return;
    FOR_EACH_PARITY (array, member)
        note_none_held(array, member);
    label_note_copies(array, (struct label_copies){.state = COPIES_OUTDATED});
    if (labels_commit(array))
        return;
    FOR_EACH_PARITY (array, member)
        if (!member->active ||
            copies_erase(array, member->metadev, copies_area_of(array, member), (struct area){0}))
            return;
    FOR_EACH_PARITY (array, member)
        member_note_copies(array, member, (struct metadev_copies){0});
    note_state(array, COPIES_NONE, 0);
    labels_commit(array);
}

void copies_after_job(struct job *job)
{
    struct array *array = job->array;
    /* Like a sync, a change of shape ends with every block's parity up to date. */
    bool reshaped =
        (job->request.kind == JOB_GROW || job->request.kind == JOB_RETIRE) && !job->failed;
    enum job_kind kind = reshaped ? JOB_SYNC : job->request.kind;

    copies_free(&job->copies);
    if ((kind != JOB_SYNC && kind != JOB_SCRUB && kind != JOB_REBUILD) ||
        !(job->in_label || (array->view->online && job->accepted)) || !array->layout->bare_data ||
        array->view->suspended || array->view->read_only || job->closing || job->displaced)
        return;

    bool has_some = array->label->copies.state != COPIES_NONE;
    /* An export needs no sync after its first, so a scrub makes them too. */
    bool renews = kind == JOB_SYNC ||
                  ((has_some || array->spec.export) && !(kind == JOB_SCRUB && job->failed));

    if (!copies_are_wanted(array)) {
        if (has_some && kind != JOB_REBUILD)
            give_up(job);
    } else if (renews && !keep(job, geometry_rows(array->label)) && !array->view->online) {
        note_state(array, COPIES_SETTLED, array->label->copies.digest);
    }
}
