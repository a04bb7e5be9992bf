/* grow, of a striped array: its checks, and the order of its stages. */
#include "job/headroom.h"
#include "job/sampled.h"
#include "job/shape.h"
#include "job/table.h"
#include "job/target.h"
#include "job/widen.h"
#include "layout/geometry.h"
#include "membership/health.h"
#include "membership/join.h"
#include "membership/label_notes.h"
#include "membership/labels.h"
#include "membership/listed.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/transitions.h"
#include "policy/tally.h"
#include "records/records.h"

#include <inttypes.h>
#include <stdio.h>

#define MOST_PARK_BYTES (32 * MIB)
#define PARK_ONE_IN 256 /* rows */

static bool takes_part(const struct array *array, const struct member *member)
{
    return member->index < array->columns || member_waits(array, member);
}

static uint64_t smallest_member(const struct array *array)
{
    uint64_t size = UINT64_MAX;

    FOR_EACH_MEMBER (array, member)
        size = MIN(size, member->disk->info.stamp.size);
    return size;
}

/* The array's own shape, with as many rows as fit clear of the records and of any work areas. */
static struct label *plan_capacity(const struct array *array, uint64_t size)
{
    const struct label *label = array->label;
    struct label *plan = label_copy(label);
    struct entry *first = plan->entries;
    struct range taken = geometry_records(label, first);
    uint64_t rows = geometry_rows(label);

    if (label->widening.stage) {
        rows = widening_new_rows(label);
        taken.start = geometry_parity_end(label, first, label->widening.area_start);
        taken.end = geometry_parity_end(label, first, widening_areas_end(label));
    }
    plan->widening = (struct widening){0};
    if (!geometry_place_clear(plan, first, size - array_reserve(array, plan, size), rows, taken) &&
        label->widening.stage)
        geometry_place_clear(plan, first, size, rows, taken);
    for (unsigned c = 1; c < array->columns; c++) {
        plan->entries[c].capacity = first->capacity;
        plan->entries[c].records_offset = first->records_offset;
    }
    return plan;
}

static uint64_t room_on(const struct array *array, uint64_t size)
{
    struct label *plan = plan_capacity(array, size);
    uint64_t rows = geometry_rows(plan);

    free(plan);
    return rows;
}

uint64_t striped_room(const struct array *array)
{
    return room_on(array, smallest_member(array));
}

/* Frees the plan. */
static int move_records(struct job *job, struct label *plan, uint64_t end, uint64_t shift)
{
    int result =
        table_rewrite(job, plan, end, shift) ?: shape_switch(job, table_label(job->array, plan));

    free(plan);
    return result;
}

static int go_on_widening(struct job *job)
{
    struct array *array = job->array;
    const struct label *label = array->label;

    if (job->request.dry_run) {
        job_act(job, "finish the widening from %u+%u to %u+%u", label->widening.k,
                label->widening.m, label->k, label->m);
        sampled_describe(job);
        return shape_check(job, NULL);
    }
    if (shape_check(job, NULL))
        return -1;
    job_accept(job);
    /* A member may have been rebuilt on such a disk since the widening began. */
    if (job_begin_writes(job, LABEL_JOB_NONE) || sampled_read_members(job) || labels_commit(array))
        return -1;
    if (label->widening.stage == WIDENING_MOVING)
        return widen_move(job)
                   ?: move_records(job, plan_capacity(array, smallest_member(array)),
                                   label->widening.moved, 0);
    if (widen_clear(job))
        return -1;

    struct label *plan = label_copy(label);

    widening_place_records(plan);
    return move_records(job, plan, label->widening.rows, label->widening.park_rows);
}

/* A widening that is yet to begin. */
struct start {
    struct job *job;
    struct array *array;
    struct label *plan;
    uint64_t room;       /* of the smallest disk, old or new */
    uint64_t fixed_room; /* of the smallest that cannot be extended */
    struct targets targets;
};

static int check_new_disks(struct start *start)
{
    struct array *array = start->array;
    uint64_t need = geometry_metadev_bytes(array->label, array->label->entries);

    FOR_EACH_STANDBY (array, standby) {
        if (!member_waits(array, standby))
            continue;
        if (standby->was_failing && job_refuse_displaced(start->job, standby))
            return -1;

        /* An earlier try may have been cut off as it wrote the labels. */
        bool torn = standby->readable && !standby->blank && !standby->spare &&
                    has_only_torn_labels(array, standby->disk);
        struct target *target = targets_add(&start->targets, standby, standby->disk, need);

        target->own = standby->spare || standby->displaced || torn;
        target->sampled = torn;
    }
    if (start->targets.count != array->listed.k + array->listed.m - array->columns)
        return job_fail(start->job,
                        "too few of the disks of %s are new; give each new disk a new key",
                        start->job->name);
    return targets_check(&start->targets);
}

static void measure(struct start *start)
{
    start->room = start->fixed_room = UINT64_MAX;
    FOR_EACH_PATH (start->array, member) {
        struct disk_info now = member->disk->info;

        if (!takes_part(start->array, member))
            continue;
        disk_look_open(member->disk, &now);
        start->room = MIN(start->room, now.stamp.size);
        start->fixed_room = MIN(start->fixed_room, now.can.resize ? UINT64_MAX : now.stamp.size);
    }
}

/* The new shape, with the records where they are. The caller frees it. */
static struct label *recast(const struct array *array)
{
    struct label *label = label_recast(array->label, array->listed.k, array->listed.m);
    unsigned c = array->columns;

    label->table_k = array->k;
    label->table_m = array->m;
    label->job_row = 0;
    FOR_EACH_STANDBY (array, standby) {
        const struct stamp *stamp = &standby->disk->info.stamp;

        if (!member_waits(array, standby))
            continue;
        label->entries[c] = (struct entry){.flags = ENTRY_HOLDS_RECORDS | ENTRY_WRITTEN,
                                           .generation = label->generation,
                                           .records_offset = label->entries[0].records_offset,
                                           .capacity = label->entries[0].capacity,
                                           .stamp.size = stamp->size,
                                           .inode = stamp->inode,
                                           .birth = stamp->birth};
        snprintf(label->entries[c].path, sizeof label->entries[c].path, "%s", standby->disk->path);
        c++;
    }
    return label;
}

static bool try_plan(const struct start *start, uint64_t park_rows, bool clears, uint64_t room)
{
    return widening_plan(start->plan, park_rows, clears ? room : 0) &&
           widening_member_bytes(start->plan) <= room;
}

/* A larger park takes fewer steps. Files are extended only if nothing else will do. */
static int place_work_areas(struct start *start)
{
    const struct array *array = start->array;
    const struct label *label = array->label;
    uint64_t chunk = chunk_rows(label);
    uint64_t most = MIN(MOST_PARK_BYTES / label->block_size, geometry_rows(label) / PARK_ONE_IN);
    bool clears = array->env->tuning.clears_areas;

    for (uint64_t chunks = MAX(most / chunk, 1); chunks; chunks /= 2)
        if (try_plan(start, chunks * chunk, clears, start->room) ||
            try_plan(start, chunks * chunk, !clears, start->room))
            return 0;
    if (try_plan(start, MAX(round_down(most, chunk), chunk), false, start->fixed_room))
        return 0;
    try_plan(start, chunk, false, start->room);
    return job_fail(start->job,
                    "%u+%u has no room for its wider records on disks of %" PRIu64
                    " bytes; add one more disk "
                    "at the same time, or first replace them with disks of %" PRIu64 " bytes",
                    start->plan->k, start->plan->m, start->fixed_room,
                    widening_member_bytes(start->plan) + SLACK_BYTES);
}

static void describe(const struct start *start)
{
    const struct array *array = start->array;
    const struct label *plan = start->plan;
    struct job *job = start->job;
    struct label *last = label_new(plan->k, plan->m);
    uint64_t need = widening_member_bytes(plan),
             bytes = count_recorded_rows(array, 0, geometry_rows(array->label)) * array->k *
                     plan->block_size;

    for (const struct target *target = start->targets.items;
         target < start->targets.items + start->targets.count; target++)
        job_act(job, "%s %s (%s)%s",
                job->request.wipe[target->member->path] ? "overwrite" : "use the blank",
                target->name, target->disk->path,
                target->sampled ? ", after reading all of it" : "");
    sampled_describe(job);
    if (need > start->room)
        job_act(job, "extend each file to %" PRIu64 " bytes", need);
    job_act(job,
            "widen %u+%u to %u+%u: move at most %" PRIu64
            " bytes of data, which with parity are %" PRIu64,
            array->k, array->m, plan->k, plan->m, bytes, bytes / plan->k * (plan->k + plan->m));
    *last = geometry_bare_shape(plan);

    uint64_t size = MAX(start->room, need);

    geometry_place_clear(last, last->entries, size - array_reserve(array, last, size),
                         widening_new_rows(plan), (struct range){0});
    job_act(job, "grow the volume from %" PRIu64 " to about %" PRIu64 " bytes",
            geometry_export_bytes(array->label, 0), geometry_export_bytes(last, 0));
    free(last);
}

static int prepare_disks(struct start *start)
{
    struct job *job = start->job;
    struct targets *targets = &start->targets;
    uint64_t need[MAX_COLUMNS], bytes = widening_member_bytes(start->plan);

    for (unsigned n = 0; n < targets->count; n++)
        if (sampled_read_target(job, &targets->items[n]))
            return -1;
    for (unsigned c = 0; c < MAX_COLUMNS; c++)
        need[c] = bytes;
    if (job_begin_writes(job, LABEL_JOB_NONE) || sampled_read_members(job) ||
        targets_make(targets) || shape_take_sizes(job, need))
        return -1;
    for (const struct target *target = targets->items; target < targets->items + targets->count;
         target++) {
        int error = target->disk->info.stamp.size < bytes
                        ? metadev_extend(start->array, target->disk, bytes)
                        : 0;

        if (error)
            return job_fail_write(job, target->member, error);
    }
    return targets_clear(targets);
}

static int switch_to_wider(struct start *start)
{
    struct job *job = start->job;

    if (shape_stop(job, NULL))
        return -1;

    struct label *next = recast(start->array);

    next->widening = start->plan->widening;
    for (unsigned n = 0; n < start->targets.count; n++) {
        const struct target *target = &start->targets.items[n];
        int error = labels_write_ahead(start->array, next, target->disk, start->array->columns + n);

        if (error) {
            free(next);
            return job_fail_write(job, target->member, error);
        }
    }
    return shape_switch(job, next);
}

static int begin_widening(struct job *job)
{
    struct start *start = NEW(struct start, 1);

    start->job = start->targets.job = job;
    start->array = job->array;

    int result = check_new_disks(start) ?: headroom_check_all(job);

    if (!result) {
        measure(start);
        start->plan = recast(job->array);
        result = place_work_areas(start);
    }
    if (!result)
        describe(start);
    if (!result && !job->request.dry_run) {
        job_accept(job);
        result = prepare_disks(start) ?: switch_to_wider(start);
    }
    free(start->plan);
    free(start);
    return result;
}

static void name_small_members(struct job *job)
{
    const struct array *array = job->array;
    uint64_t largest = 0, rows = geometry_rows(array->label);

    FOR_EACH_MEMBER (array, member)
        largest = MAX(largest, member->disk->info.stamp.size);
    FOR_EACH_MEMBER (array, member)
        if (room_on(array, largest) > rows && room_on(array, member->disk->info.stamp.size) <= rows)
            job_warn(job, "the room on larger disks is not used until %s is larger too",
                     member->name);
}

static int take_room(struct job *job)
{
    struct array *array = job->array;
    struct start start = {.array = array};
    uint64_t rows = geometry_rows(array->label),
             row_bytes = (uint64_t)array->k * array->label->block_size;

    measure(&start);

    uint64_t gained = room_on(array, start.room) - rows;

    if (!gained) {
        FOR_EACH_STANDBY (array, standby)
            if (standby_is_too_small(array, standby))
                job_warn(job, "%s is too small to be a spare now; list a larger disk",
                         standby->name);
        if (job->switches) {
            job_advise(job, ADVISE_GROW_FILESYSTEM, NULL, "the volume now has %" PRIu64 " bytes",
                       rows * row_bytes);
        } else {
            job_warn(job, "nothing waits to be taken in");
            name_small_members(job);
        }
        return 0;
    }
    if (!job->switches && (shape_check_start(job, NULL) || headroom_check_all(job)))
        return -1;
    sampled_describe(job);
    if (!job->switches)
        job_act(job, "move the records, and grow the volume from %" PRIu64 " to %" PRIu64 " bytes",
                rows * row_bytes, (rows + gained) * row_bytes);
    if (job->request.dry_run)
        return 0;
    job_accept(job);
    if (job_begin_writes(job, LABEL_JOB_NONE) || shape_take_sizes(job, NULL) ||
        sampled_read_members(job))
        return -1;
    return move_records(job, plan_capacity(array, smallest_member(array)), rows, 0);
}

int grow_striped(struct job *job)
{
    const struct array *array = job->array;

    if (array->label->widening.stage)
        return go_on_widening(job);
    if (job->unattended && !job->switches)
        return 0;
    /* What has been listed since this job began waits for another. */
    if (job->switches || array->listed.k + array->listed.m == array->columns)
        return shape_check(job, NULL) ?: take_room(job);
    if (tally_lost_bytes(array, tally_of(array)))
        return job_refuse(job, ADVISE_WRITE_ANEW, NULL, "%s has lost ranges, which cannot be moved",
                          job->name);
    return shape_check_start(job, NULL) ?: begin_widening(job);
}
