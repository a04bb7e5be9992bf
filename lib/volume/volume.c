#include "volume/volume.h"

#include "array/assemble.h"
#include "array/find.h"
#include "array/health.h"
#include "array/identify.h"
#include "array/marks.h"
#include "array/member.h"
#include "array/seen.h"
#include "array/tally.h"
#include "volume/foreign.h"
#include "volume/guard.h"
#include "volume/inspect.h"
#include "volume/journal.h"

#include <errno.h>

#define INPLACE_GROUP_BYTES (256 * KIB)
#define GROUP_SCRATCH_BYTES (4 * MIB)

struct volume *volume_new(struct array *array)
{
    const struct label *label = array->label;
    struct volume *volume = NEW(struct volume, 1);
    uint64_t bytes = is_striped(array) ? label->chunk_size : INPLACE_GROUP_BYTES;

    while (bytes * span_places(array) > GROUP_SCRATCH_BYTES ||
           bytes > (array->env->tuning.group_bytes ?: bytes))
        bytes /= 2;
    volume->array = array;
    volume->rows = geometry_rows(label);
    volume->group_rows = (unsigned)MAX(bytes / label->block_size, 1);
    volume->zeros = NEW(uint8_t, (size_t)volume->group_rows * label->block_size);
    volume->last_request = INT64_MIN;
    volume->marks = 1;
    volume->guarded = NEW(struct guarded, array->first_home + 1);
    volume->journal.retiring = label->retired;
    matrix_encode(array->k, array->m, volume->code);
    STAILQ_INIT(&volume->journal.queue);
    cache_init(volume);
    return volume;
}

void volume_free(struct volume *volume)
{
    cache_free(volume);
    free(volume->guarded);
    free(volume->zeros);
    free(volume);
}

void volume_enter(struct volume *volume)
{
    volume->users++;
}

void volume_leave(struct volume *volume)
{
    if (--volume->users == 0)
        loop_wake(&volume->idle);
}

static void lock_data(struct array *array, struct member *member)
{
    struct disk_probe probe = {0};
    int result = disk_find_mount(member->disk, &probe);

    /* Not every writer takes a lock: a loop device does not, nor does every hypervisor. */
    if (!result && !probe.mounted_at[0])
        result = disk_find_writers(member->disk) == WRITERS_SOME ? -EBUSY : path_lock(member->disk);
    if (probe.mounted_at[0] || result == -EBUSY)
        array_halt(array, OUTCOME_FAILED,
                   "%s (%s) is mounted or in use; let it go, and its export starts", member->name,
                   member->disk->path);
    else if (result && !path_halts(array, member->disk, result))
        member_set_unwritable(member, result);
}

/* A half-built member goes on taking writes if it has missed none. */
static bool can_serve(const struct array *array, const struct member *member)
{
    if (member->state != MEMBER_REBUILDING)
        return member->state == MEMBER_OK;
    return member->identified && member->disk->writable &&
           (is_data(array, member) || member->current);
}

static void enlist(struct array *array, struct member *member)
{
    struct entry *entry = entry_of(array, member);

    /* If batch numbers have run backwards since it left, they do not tell what it has missed. */
    if (entry->missed_after > array->label->retired)
        entry->missed_after = 0;
    member->serving = can_serve(array, member);
    if (!member->serving) {
        if (entry->state == ENTRY_REBUILDING && member->state == MEMBER_REBUILDING)
            member_set_stale(member);

        if (entry->state == ENTRY_OK && is_data(array, member) && !array->label->live)
            member_note_absence(array, member);
        else
            member_note_leaving(array, member);
        entry->flags |= ENTRY_MISSED_WRITES;
        member_leave_behind(array, member, ENTRY_STALE);
        return;
    }
    if (member->state == MEMBER_REBUILDING && member->home != member->disk)
        entry->rebuilt_rows = member->rebuilt_rows;
    member->active = member->home != NULL;
    member_note_target(array, member);
    if (!is_data(array, member))
        entry->flags |= ENTRY_WRITTEN;
}

static int check_start(struct array *array)
{
    const struct array_env *env = array->env;

    if (env->scratch && span_places(array) * array->label->block_size > arena_bytes(env->scratch))
        return array_halt(array, OUTCOME_FAILED,
                          "one row of %s does not fit in the buffers; raise memory",
                          array->spec.name);
    FOR_EACH_DATA (array, member)
        if (member->state == MEMBER_OK || member->state == MEMBER_REBUILDING)
            lock_data(array, member);
    if (members_out(array) > array->m)
        array_halt(array, OUTCOME_FAILED,
                   "more members of %s are out than parity covers; reconnect them",
                   array->spec.name);
    return array->halted ? -1 : 0;
}

/* After a crash the data members were taken on trust, since only now can samples be judged. */
static int confirm_data(struct array *array, const struct ends *ends)
{
    struct faults faults = {0};

    FOR_EACH_DATA (array, member) {
        struct member seen = *member;

        if (member->state != MEMBER_OK || ends->edited[member->column])
            continue;
        identify_member(array, &seen);
        if (!seen.identified)
            faults.blocks[member->column] = -ESTALE;
    }
    return faults_settle(array, &faults);
}

/* Whatever destroyed a label may have destroyed blocks too. But after a crash, a label or
 * records that are only torn are to be expected, and the replay has mended them. */
static void note_damaged_metadata(struct volume *volume)
{
    struct array *array = volume->array;

    FOR_EACH_HOME (array, member) {
        if (member->disk == member->home &&
            (array->label->live ? member->erased_label : member->bad_labels))
            member_flag_suspect(array, member, 0);
        member->bad_labels = 0;
    }
    memset(volume->cache.bad_copies, 0, sizeof volume->cache.bad_copies);
}

/* The absent members have failed, durably, before anything is replayed. */
static int recover(struct volume *volume, struct ends *ends)
{
    struct array *array = volume->array;
    struct label *label = array->label;

    if (assemble_begin_writes(array) || cache_start(volume) || ends_survey_all(volume) ||
        (label->live ? journal_replay(volume, ends) : ends_compare(ends, volume)) ||
        journal_checkpoint(volume) ||
        (label->live && (confirm_data(array, ends) || ends_survey_all(volume))))
        return -1;
    FOR_EACH_DATA (array, member)
        entry_of(array, member)->flags &= ~ENTRY_MENDING;
    label->edition = loop_random(array->loop);
    note_damaged_metadata(volume);
    label->live = true;
    return labels_advance(array) || ends_mark(ends, volume) ? -1 : 0;
}

/* Nothing was served, so a data member that is only late has missed nothing, unless the journal had
 * blocks for it. As a stale one it would have to be rebuilt, from rows that the edit has weakened.
 */
static void excuse_absent(struct array *array, const struct label *before, const struct ends *ends)
{
    FOR_EACH_DATA (array, member)
        if (member->state == MEMBER_MISSING && !ends->in_journal[member->column])
            *entry_of(array, member) = before->entries[member->column];
}

bool volume_start(struct array *array)
{
    struct label *label = array->label;
    struct ends ends = {0};

    /* After a crash, only its ends can show whether such a member was edited. If it were left
     * out instead, its catch-up would undo the edit. */
    FOR_EACH_DATA (array, member)
        if (member->rewritten && entry_of(array, member)->state == ENTRY_OK)
            member->state = MEMBER_OK;
    if (check_start(array))
        return false;

    struct label *before = label_copy(label);

    FOR_EACH_MEMBER (array, member)
        enlist(array, member);
    if (!label->map_bytes && label->recorded_rows < geometry_rows(label))
        geometry_make_map(label, array->env->tuning.min_granule_pages);

    struct volume *volume = array->volume = volume_new(array);

    array->env->volumes++;
    if (label->live)
        guard_give_up(array);

    inspect_note_quiet(array);

    bool recovered = !recover(volume, &ends),
         edited = recovered && memchr(ends.edited, true, sizeof ends.edited);

    volume->started = recovered && !edited;
    if (edited) {
        excuse_absent(array, before, &ends);
        volume_stop(array);
    }
    ends_free(&ends);
    free(before);
    return edited;
}

/* From here on, anything that moves a file's stamp is someone else's edit. */
static int renew_stamps(struct array *array)
{
    FOR_EACH_DATA (array, member) {
        if (member->state != MEMBER_OK)
            continue;
        if (disk_stat(member->disk))
            return -1;
        entry_of(array, member)->stamp = member->stamp = member->disk->info.stamp;
        /* No export changes a size, so that is an edit already. */
        if (!(entry_of(array, member)->flags & ENTRY_OUTGROWN))
            entry_of(array, member)->stamp.size = entry_of(array, member)->size;
        if (array->volume->guarded[member->column].doubted && member->disk->info.is_file)
            entry_of(array, member)->stamp.ctime = DOUBTED_CTIME;
        member_settle(array, member);
    }
    return 0;
}

static void wait_until_idle(struct volume *volume)
{
    while (volume->users)
        loop_wait(volume->array->loop, &volume->idle, NEVER);
}

/* The kernel's count does not outlast a boot. So the state folder keeps the news of a foreign write
 * that no scrub has looked for, as it does that of a mount. */
static void remember_foreign_writes(struct array *array)
{
    bool any = false;

    FOR_EACH_DATA (array, member)
        if (member->state == MEMBER_OK && foreign_evidence(array, member) == EVIDENCE_SURE)
            any = array->foreign_writes[member->column].seen = true;
    if (any)
        seen_update(array);
}

void volume_stop(struct array *array)
{
    struct volume *volume = array->volume;

    volume->started = false;
    wait_until_idle(volume);
    remember_foreign_writes(array);
    if (!array->halted && !journal_checkpoint(volume) && !renew_stamps(array)) {
        array->label->live = false;
        labels_advance(array);
    }
    FOR_EACH_MEMBER (array, member)
        member->serving = false;
    array->volume = NULL;
    array->env->volumes--;
    array->writing = false;
    volume_free(volume);
}

static int tally_page(struct volume *volume, struct tally *tally, uint64_t number, uint8_t *marked)
{
    const struct array *array = volume->array;
    unsigned per_page = records_per_page(array->label);
    struct page *page = page_get(volume, number);

    if (!page)
        return -1;
    for (uint64_t row = number * per_page; row < MIN((number + 1) * per_page, volume->rows);
         row++) {
        if (!row_is_marked(array, page_row(volume, page, row)))
            continue;
        setbit(marked, zone_bit(array, row));
        tally_row(array, tally, row, page_row(volume, page, row));
    }
    page_put(volume, page);
    return 0;
}

void volume_tally(struct volume *volume, struct tally *tally)
{
    struct array *array = volume->array;
    uint64_t per_page = records_per_page(array->label);
    uint64_t marks = volume->marks;
    uint8_t marked[sizeof array->label->zones] = {0};
    struct tally *fresh = NEW(struct tally, 1);

    fresh->worst_row = members_out(array);
    for (uint64_t row = 0, end; row < volume->rows && !array->halted; row = end) {
        end = MIN(cache_stretch_end(volume, row), volume->rows);
        if (!cache_is_recorded(volume, row)) {
            if (!is_striped(array))
                tally_unrecorded(array, fresh, row, end);
            continue;
        }
        end = MIN(end, round_up(row + 1, geometry_zone_rows(array->label)));
        if (!zone_is_marked(array, row))
            continue;
        for (uint64_t page = row / per_page; page * per_page < end; page++)
            if (tally_page(volume, fresh, page, marked))
                break;
    }
    tally_clear(tally);
    *tally = *fresh;
    free(fresh);
    if (volume->started && !array->halted && marks == volume->marks)
        memcpy(array->label->zones, marked, sizeof marked);
}
