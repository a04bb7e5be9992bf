/* rebuild of a volume: a member takes all new writes at once, and is then filled in. */
#include "array/health.h"
#include "array/marks.h"
#include "array/member.h"
#include "array/seen.h"
#include "array/status.h"
#include "job/sweep.h"
#include "job/target.h"
#include "job/twin_keep.h"
#include "volume/doubt.h"
#include "volume/ends.h"
#include "volume/foreign.h"
#include "volume/journal.h"
#include "volume/upkeep.h"

struct rebuild {
    struct sweep sweep;
    struct job *job;
    struct array *array;
    struct targets targets;
    bool target[MAX_COLUMNS];
    bool joins[MAX_COLUMNS]; /* it was out of service when it was chosen, and so has been checked */
    struct member *stood_down[MAX_COLUMNS]; /* where the column's former holder is now, or NULL */
    bool checks[MAX_COLUMNS]; /* it has no label to say what it missed, so it is read to find out */
};

static bool is_named(const struct job *job, const struct member *member)
{
    return job->request.named[member->path] || job->request.wipe[member->path];
}

static struct member *first_standby(const struct rebuild *rebuild, bool any_named)
{
    FOR_EACH_STANDBY (rebuild->array, standby)
        if (any_named ? is_named(rebuild->job, standby) : standby->spare)
            return standby;
    FOR_EACH_STANDBY (rebuild->array, standby)
        if (!any_named && standby->blank)
            return standby;
    return NULL;
}

/* With names, a standby path that is named. Without, a spare or else a blank standby, if its own
 * path will not do. */
static void find_stand_in(struct rebuild *rebuild, struct member *member, bool any_named)
{
    bool will_do = member->labelled || member->blank || member->spare;

    if (member->serving || is_named(rebuild->job, member) || (!any_named && will_do))
        return;
    rebuild->stood_down[member->column] = first_standby(rebuild, any_named);
    if (rebuild->stood_down[member->column])
        members_swap(member, rebuild->stood_down[member->column]);
}

static void add_disks(struct rebuild *rebuild, struct member *member)
{
    const struct array *array = rebuild->array;
    const struct label *label = array->label;
    const struct entry *entry = entry_of(array, member);
    uint64_t rows = geometry_rows(label);

    if (member->home && !member->active)
        targets_add(&rebuild->targets, member, member->home,
                    is_striped(array) ? geometry_home_bytes(label, entry)
                                      : home_need(label, entry, rows))
            ->own = member->labelled || member->spare || has_torn_first_label(array, member);
    if (member->disk != member->home)
        targets_add(&rebuild->targets, member, member->disk,
                    is_data(array, member) ? entry->size : rows * label->block_size)
            ->own = member->identified;
}

static bool choose(struct rebuild *rebuild)
{
    bool any_named = rebuild->job->unattended;
    bool any = false;

    FOR_EACH_PATH (rebuild->array, member)
        any_named |= is_named(rebuild->job, member);
    FOR_EACH_MEMBER (rebuild->array, member) {
        if (member->state == MEMBER_OK)
            continue;
        find_stand_in(rebuild, member, any_named);
        if (any_named && !is_named(rebuild->job, member))
            continue;
        any = rebuild->target[member->column] = true;
        rebuild->joins[member->column] = !member->serving;
        if (!member->serving)
            add_disks(rebuild, member);
    }
    return any;
}

/* What the rebuild may overwrite. A member's own disk gets neither flag: a data member's bytes
 * are then saved first. So does a half-built one that has missed writes, as its blocks are old. */
static uint32_t licence(const struct rebuild *rebuild, const struct member *member)
{
    const struct array *array = rebuild->array;
    bool own = member->identified || (!member->blank && member_is_noted_target(array, member));
    bool half_built = entry_of(array, member)->flags & ENTRY_REPLACED;

    if (rebuild->job->request.wipe[member->path])
        return own && !half_built ? 0 : ENTRY_WIPED;
    if (is_data(array, member)
            ? !member->identified
            : member->sampled || targets_find(&rebuild->targets, member)->sampled)
        return ENTRY_GUARDED | (is_data(array, member) ? 0 : ENTRY_SAMPLED);
    return entry_of(array, member)->flags &
           (ENTRY_WIPED | (member->identified ? ENTRY_SAMPLED : 0));
}

static void note_joining(struct rebuild *rebuild, struct member *member)
{
    struct array *array = rebuild->array;
    struct entry *entry = entry_of(array, member);
    bool same_home = member->home == member->disk && member->labelled && !member->bad_labels &&
                     member->disk->info.stamp.size >= geometry_home_bytes(array->label, entry);

    if (member->home && !member->active && !is_striped(array) &&
        !(same_home && member->has_batches))
        place_home(array->label, entry, member->home, geometry_rows(array->label));
    entry->flags =
        (entry->flags & ~(ENTRY_GUARDED | ENTRY_WIPED | ENTRY_SAMPLED)) | licence(rebuild, member);
    /* On a disk that was edited, no difference is explained by the writes that it has missed. */
    if (is_data(array, member) && !member->identified) {
        entry->flags |= ENTRY_REPLACED;
        entry->missed_after = array->label->retired;
    }
    if (!is_data(array, member))
        entry->missed_after = same_home ? MIN(entry->missed_after, member->has_batches) : 0;
    if (!same_home || !entry->missed_after)
        entry->flags &= ~ENTRY_SUSPECT;
    if (!member_is_noted_target(array, member) || !member->identified)
        entry->flags &= ~ENTRY_FAILING;
    member->bad_labels = 0;
    entry->state = ENTRY_REBUILDING;
    entry->rebuilt_rows = 0;
    member_note_paths(array, member);
    member_note_target(array, member);
}

/* The homes that are there hear of a member before it is written to. */
static int join(struct rebuild *rebuild)
{
    struct array *array = rebuild->array;
    const bool *joins = rebuild->joins;

    /* A batch is replayed only if its participants have it, and those that join have none. */
    if (journal_checkpoint(array->volume))
        return -1;

    FOR_EACH_MEMBER (array, member)
        if (joins[member->column])
            note_joining(rebuild, member);
    if (labels_commit(array))
        return -1;
    FOR_EACH_DATA (array, member) {
        const struct disk_info *info = &member->disk->info;
        int result = 0;

        member->extent = entry_of(array, member)->size;
        if (rebuild->target[member->column] && info->is_file && info->stamp.size != member->extent)
            result = disk_truncate(member->disk, member->extent);
        if (rebuild->target[member->column] && !result)
            result = disk_stat(member->disk);
        if (result)
            return job_fail_write(rebuild->job, member, result);
    }
    /* So that a power cut cannot leave blocks on a disk that nothing shows to be ours. */
    FOR_EACH_HOME (array, member) {
        int result = joins[member->column] && !member->labelled
                         ? labels_write_first(array, member->home, member->column)
                         : 0;

        if (result)
            return job_fail_write(rebuild->job, member, result);
    }
    FOR_EACH_DATA (array, member)
        if (rebuild->target[member->column])
            array->volume->guarded[member->column].verified = foreign_count(array, member);
    FOR_EACH_MEMBER (array, member) {
        if (!joins[member->column])
            continue;
        member->active = member->labelled = member->home != NULL;
        member->serving = member->readable = member->identified = true;
        member->spare = member->blank = member->sampled = false;
        member_set_rebuilding(member);
    }
    status_publish(array);
    return labels_advance(array);
}

static int check_targets(struct rebuild *rebuild)
{
    FOR_EACH_MEMBER (rebuild->array, member)
        if (rebuild->target[member->column] && !member->serving)
            return member_is_occupied(rebuild->array, member)
                       ? job_fail(rebuild->job, OCCUPIED_ADVICE(rebuild->job->name, member->name))
                       : job_fail_rebuild(rebuild->job, member);
    return 0;
}

static void want_row(struct rebuild *rebuild, struct span *span, unsigned i)
{
    const struct array *array = rebuild->array;
    uint64_t row = span->first + i;
    uint64_t batch = page_batch(span->volume, span_page(span, i), row);

    for (unsigned c = 0; c < array->columns; c++) {
        const struct member *member = member_at(array, row, c);
        const struct entry *entry = entry_of(array, member);
        struct cell *cell = span_cell(span, i, c);
        bool missed = !entry->missed_after || batch > entry->missed_after;

        if (!rebuild->target[member->column] || (!missed && !is_data(array, member)))
            continue;
        if (member->home)
            page_dirty(span->volume, span_page(span, i));
        if (span_is_hollow(span, i, c))
            continue;
        cell->wanted = row_is_protected(array, span_record(span, i));
        cell->overdue = !rebuild->checks[member->column];
    }
}

/* Parity that cannot be restored from sound data was miscalculated, and is computed anew. */
static bool has_only_bad_parity(const struct span *span, unsigned i)
{
    bool bad = false;

    for (unsigned c = 0; c < span->array->columns; c++)
        if (c < span->array->k && span_cell(span, i, c)->state != CELL_GOOD)
            return false;
        else
            bad |= span_cell(span, i, c)->wanted && span_cell(span, i, c)->state != CELL_GOOD;
    return bad;
}

static int refill(struct sweep *sweep, struct span *span, struct counts *counts)
{
    struct rebuild *rebuild = CONTAINER_OF(sweep, struct rebuild, sweep);
    bool *renew = NEW(bool, span->count);
    int result = check_targets(rebuild);

    for (unsigned i = 0; i < span->count; i++)
        want_row(rebuild, span, i);
    if (!result)
        result = span_fetch(span);
    if (!result)
        result = span_mark(span);
    for (unsigned i = 0; i < span->count; i++)
        renew[i] = has_only_bad_parity(span, i);
    if (!result && memchr(renew, true, span->count))
        result = span_update(span, NULL, 0, renew);
    sweep_count(span, counts);
    free(renew);
    return result;
}

static void checkpoint(struct pass *pass, uint64_t row)
{
    struct rebuild *rebuild = CONTAINER_OF(pass, struct rebuild, sweep.pass);

    pass->failed |= check_targets(rebuild) != 0;
    FOR_EACH_MEMBER (rebuild->array, member)
        if (!pass->failed && rebuild->target[member->column])
            entry_of(rebuild->array, member)->rebuilt_rows = row;
}

static int fill(struct rebuild *rebuild)
{
    struct array *array = rebuild->array;

    rebuild->sweep =
        (struct sweep){.pass = {.job = rebuild->job, .first = UINT64_MAX, .checkpoint = checkpoint},
                       .visit = refill};
    FOR_EACH_MEMBER (array, member) {
        const struct entry *entry = entry_of(array, member);

        if (!rebuild->target[member->column])
            continue;
        rebuild->checks[member->column] =
            member->disk != member->home && !(entry->flags & ENTRY_REPLACED);
        rebuild->sweep.pass.first = MIN(rebuild->sweep.pass.first, entry->rebuilt_rows);
        rebuild->sweep.unrecorded_too |= (entry->flags & ENTRY_REPLACED) != 0;
    }
    if (sweep_run(&rebuild->sweep) || check_targets(rebuild))
        return -1;
    FOR_EACH_MEMBER (array, member) {
        struct entry *entry = entry_of(array, member);

        if (!rebuild->target[member->column])
            continue;
        entry->state = ENTRY_OK;
        entry->rebuilt_rows = entry->missed_after = 0;
        if (entry->flags & ENTRY_REPLACED && entry->flags & ENTRY_OUTGROWN) {
            ranges_add(&rebuild->job->lost[member->column], entry->size, entry->stamp.size);
            entry->flags &= ~ENTRY_OUTGROWN;
        }
        entry->flags &=
            ENTRY_HAS_META | ENTRY_FAILING | ENTRY_SUSPECT | ENTRY_SAMPLED | ENTRY_OUTGROWN;
        entry->flags |= member->home ? ENTRY_HOLDS_RECORDS | ENTRY_WRITTEN : 0;
        member->state = MEMBER_OK;
    }
    FOR_EACH_DATA (array, member) {
        unsigned c = member->column;

        if (!rebuild->target[c])
            continue;
        ends_survey(array->volume, c);
        doubt_note_compared(array->volume, c, array->volume->guarded[c].verified, 0,
                            rebuild->job->counts.unknown[c]);
    }
    if (!members_out(array))
        seen_note_compared(array);
    return 0;
}

/* --wipe on a member in service lets first writes overwrite whatever lies between its samples. */
static bool lift_guards(struct job *job)
{
    bool any = false;

    FOR_EACH_MEMBER (job->array, member) {
        struct entry *entry = entry_of(job->array, member);

        if (member->state == MEMBER_OK && job->request.wipe[member->path] &&
            entry->flags & ENTRY_SAMPLED) {
            entry->flags &= ~ENTRY_SAMPLED;
            any = true;
        }
    }
    return any;
}

/* With no member out, a failing one is moved; a sound one only if a standby is named with it. */
static int move_or_warn(struct rebuild *rebuild)
{
    struct job *job = rebuild->job;
    struct array *array = rebuild->array;
    struct member *standby = first_standby(rebuild, true), *named = NULL, *failing = NULL;

    FOR_EACH_MEMBER (array, member) {
        if (named && standby && is_named(job, member))
            return job_fail(job, "name one member to move to %s, not several", standby->name);
        named = named || !is_named(job, member) ? named : member;
        if (!failing && member_is_failing(array, member))
            failing = member;
    }

    struct member *source = named ?: failing;

    if (source && !standby && !job->unattended && member_is_failing(array, source))
        standby = spare_for_move(array);
    if (source && standby && !members_out(array))
        return run_live_move(job, source, standby);
    if (!twins_need_rebuild(array))
        job_warn(job, "no member %sneeds rebuilding", members_out(array) ? "that was named " : "");
    return job->unattended ? job_begin_writes(job, LABEL_JOB_REBUILD) : 0;
}

static int refuse_occupied(struct job *job, const struct member *member)
{
    if (!member_is_occupied(job->array, member) || job->request.wipe[member->path])
        return 0;
    return job_fail(job, OCCUPIED_ADVICE(job->name, member->name));
}

/* A catch-up would undo an edit, and a block device has no mtime to show one. */
static int refuse_edited(struct job *job, const struct member *member)
{
    struct array *array = job->array;
    struct entry *entry = entry_of(array, member);

    if (!is_data(array, member) || member->serving)
        return 0;
    array->volume->guarded[member->column].catching_up = false;
    if (!member->identified || member->disk->info.is_file || entry->flags & ENTRY_REPLACED ||
        job->request.wipe[member->path] || !ends_show_edit(array->volume, member))
        return 0;
    entry->flags |= ENTRY_GUARDED;
    member_leave_behind(array, member, ENTRY_FAILED);
    labels_commit(array);
    return job_fail(job,
                    "%s has been written to while its export went on without it; copy what you "
                    "want from it, then run gpuraid rebuild %s --wipe %s",
                    member->name, job->name, member->name);
}

static int refuse_unwanted(struct rebuild *rebuild)
{
    FOR_EACH_MEMBER (rebuild->array, member)
        if (rebuild->target[member->column] &&
            (job_refuse_retired(rebuild->job, member) || refuse_occupied(rebuild->job, member) ||
             refuse_edited(rebuild->job, member)))
            return -1;
    return 0;
}

int run_live_rebuild(struct job *job)
{
    struct rebuild *rebuild = NEW(struct rebuild, 1);
    int result = 0;

    rebuild->job = rebuild->targets.job = job;
    rebuild->array = job->array;

    bool lifted = lift_guards(job);

    if (!choose(rebuild)) {
        result = lifted ? 0 : move_or_warn(rebuild);
    } else if (refuse_unwanted(rebuild) || targets_check(&rebuild->targets) ||
               targets_make(&rebuild->targets)) {
        FOR_EACH_MEMBER (job->array, member)
            if (rebuild->stood_down[member->column])
                members_swap(member, rebuild->stood_down[member->column]);
        result = -1;
    } else {
        job_accept(job);
        if (job_begin_writes(job, LABEL_JOB_REBUILD) || targets_clear(&rebuild->targets) ||
            join(rebuild) || fill(rebuild))
            result = -1;
    }
    free(rebuild);
    return result;
}
