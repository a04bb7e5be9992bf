/*
 * grow, of an inplace array. One switch gives it the new columns: the data as zeros, and the
 * parities as pending. Then the new parities are rebuilt, and the new data is taken in, a member at
 * a time.
 */
#include "assembly/assemble.h"
#include "job/rewrite.h"
#include "job/shape.h"
#include "job/steps.h"
#include "job/table.h"
#include "job/target.h"
#include "layout/geometry.h"
#include "membership/find.h"
#include "membership/label_notes.h"
#include "membership/listed.h"
#include "membership/member.h"
#include "membership/mirror.h"
#include "membership/quorum.h"
#include "membership/transitions.h"
#include "policy/policy.h"
#include "policy/stamps.h"
#include "volume/volume.h"

#include <inttypes.h>
#include <stdio.h>

/* A change that is yet to begin. */
struct addition {
    struct job *job;
    struct array *array;
    /* The array as it is to be, never assembled, and a job on it that checks the new disks. */
    struct array *grown;
    struct job check;
    struct targets targets;
    uint64_t sizes[MAX_DATA]; /* of the data members, as they are to be */
    bool adds[MAX_DATA];
    struct label *plan;
    bool rewrites;              /* the table */
    uint64_t need[MAX_COLUMNS]; /* of the present metadata devices, by member */
};

/* A saved set names only the key, so `put-back` would write it to the disk that has that now. */
static int refuse_saved_sets(struct job *job, const struct array *array, const char *key)
{
    struct saver *saver = array->env->saver;
    struct saved_list list = {0};
    struct error unused;
    int result = 0;

    if (!saver || !saver->list || saver->list(saver, &list, &unused))
        return 0;
    for (const struct saved_set *set = list.sets; !result && set < list.sets + list.count; set++)
        if (!strcmp(set->member, key) && !memcmp(set->uuid, array->label->uuid, UUID_BYTES))
            result = job_fail(job,
                              "%s still has %s, which was saved from the %s that has retired; "
                              "move it away, or give the new disk the next free key",
                              saver->folder, set->id, key);
    free(list.sets);
    return result;
}

static int refuse_in_use(struct job *job, const struct member *member)
{
    struct disk *disk = member->disk;

    if (job_refuse_mounted(job, member->name, disk, "unmount it first"))
        return -1;
    return disk->info.can.keep_mtime && disk_find_writers(disk) == WRITERS_SOME
               ? job_fail_writer(job, member)
               : 0;
}

static int check_new_data(struct addition *addition, const struct member *member)
{
    struct job *job = &addition->check;
    struct disk *disk = member->disk;
    struct labels labels = {0};
    int result = disk_open(disk, OPEN_READ) ?: labels_read(job->array->env, disk, &labels);
    bool labelled = same_array(labels.newest, addition->array->label);

    free(labels.newest);
    if (job->request.wipe[member->path]) {
        job_refuse(job, ADVISE_NO_WIPE_OF_DATA, member, "");
        job->error.outcome = OUTCOME_USAGE;
        return -1;
    }
    if (result)
        return job_fail(job, "cannot read %s (%s): %s; check the path", member->name, disk->path,
                        disk_open_failure(result));
    if (labelled)
        return job_fail(job, "%s (%s) has a label of %s; check the path", member->name, disk->path,
                        job->name);
    if (disk->info.stamp.size > MAX_MEMBER_BYTES)
        return job_fail(job, "%s is larger than the limit of 64 PiB", member->name);
    FOR_EACH_MEMBER (addition->array, other)
        if (same_disk(&other->disk->info, &disk->info))
            return job_fail(job, "%s (%s) is the same disk as %s; give each its own", member->name,
                            disk->path, other->name);
    if (refuse_saved_sets(job, addition->array, member->name) || refuse_in_use(job, member))
        return -1;
    /* If the volume could not open it, every export would stop. */
    if (addition->array->view->online && (result = path_lock(disk) ?: disk_open(disk, OPEN_READ)))
        return job_fail(job, "cannot serve %s (%s): %s", member->name, disk->path,
                        disk_open_failure(result));
    addition->sizes[member->index] = disk->info.stamp.size;
    return 0;
}

/* Parity has the rest of the member's last block as zeros, and only whole blocks can be left out.
 */
static bool ends_in_zeros(struct array *array, const struct member *member)
{
    size_t block = array->label->block_size, used = entry_of(array, member)->size % block;
    uint8_t *bytes = arena_take_surely(array->env->metadata, block);
    bool zeros =
        !used || (!disk_read(member->disk, bytes, entry_of(array, member)->size - used, block) &&
                  is_all_zeros(bytes + used, block - used));

    arena_give(array->env->metadata, bytes, block);
    return zeros;
}

static void measure_old_data(struct addition *addition, const struct member *member)
{
    struct disk_info now;
    uint64_t size = addition->sizes[member->index] = entry_of(addition->array, member)->size;

    if (disk_look_open(member->disk, &now) || now.stamp.size <= size ||
        now.stamp.size > MAX_MEMBER_BYTES)
        return;
    if (ends_in_zeros(addition->array, member))
        addition->sizes[member->index] = now.stamp.size;
    else
        job_advise(addition->job,
                   addition->array->spec.export ? ADVISE_EXPORT_REST : ADVISE_COVER_REST, member,
                   "%s has been written to where parity ends, so the rest of it is left to a sync",
                   member->name);
}

static int survey_data(struct addition *addition)
{
    const struct array *array = addition->array;

    FOR_EACH_BARE_DATA (addition->grown, member) {
        unsigned c = member->index;

        addition->adds[c] = c >= array->k || strcmp(member->disk->path, array->spec.path[c]) != 0;
        if (!addition->adds[c])
            measure_old_data(addition, &array->members[c]);
        else if (check_new_data(addition, member))
            return -1;
    }
    return 0;
}

static bool grows(const struct addition *addition, unsigned column)
{
    return addition->adds[column] ||
           addition->sizes[column] > addition->array->label->entries[column].size;
}

/* The new members, and the new sizes of the old. */
static void note_members(const struct addition *addition, struct label *label)
{
    FOR_EACH_MEMBER (addition->grown, member) {
        struct entry *entry = &label->entries[member->index];
        const struct stamp *stamp = &member->disk->info.stamp;
        bool data = member->index < label->k;

        if (data ? !grows(addition, member->index) : member->index - label->k < addition->array->m)
            continue;
        if (!data || addition->adds[member->index]) {
            *entry =
                data
                    ? (struct entry){.stamp = *stamp, .inode = stamp->inode, .birth = stamp->birth}
                    : (struct entry){ENTRY_FAILED,
                                     .flags = member->metadev != member->disk ? ENTRY_HAS_META : 0};
            snprintf(entry->path, sizeof entry->path, "%s", member->disk->path);
            if (entry->flags & ENTRY_HAS_META)
                snprintf(entry->meta, sizeof entry->meta, "%s",
                         meta_path(addition->grown, member, false));
        }
        entry->flags |= ENTRY_JOINING;
        if (data)
            entry->size = entry->stamp.size = addition->sizes[member->index];
        else
            geometry_place(label, entry, geometry_rows(label));
    }
}

static int refuse_room(struct addition *addition, const struct member *member,
                       const struct disk *disk, uint64_t need)
{
    return job_fail(&addition->check,
                    "%s (%s) has %" PRIu64 " bytes and needs %" PRIu64
                    "; first replace it with a larger disk",
                    member->name, disk->path, disk->info.stamp.size, need);
}

static int place_records(struct addition *addition, const struct member *member)
{
    const struct array *array = addition->array;
    struct entry *entry = &addition->plan->entries[member->index - array->k + addition->plan->k];
    uint64_t rows = geometry_rows(addition->plan), parity_bytes = rows * array->label->block_size;
    struct disk_info metadev = member->metadev->info, disk = member->disk->info;

    disk_look_open(member->metadev, &metadev);
    disk_look_open(member->disk, &disk);
    if (!disk.can.resize && disk.stamp.size < parity_bytes)
        return refuse_room(addition, member, member->disk,
                           parity_bytes +
                               (member->disk == member->metadev
                                    ? geometry_metadev_need(addition->plan, entry, rows) -
                                          parity_bytes + SLACK_BYTES
                                    : 0));
    if (!addition->rewrites ||
        geometry_place_clear(addition->plan, entry, metadev.stamp.size, rows,
                             geometry_records(array->label, entry_of(array, member))))
        return 0;
    addition->need[member->index] = geometry_metadev_bytes(addition->plan, entry) + SLACK_BYTES;
    return metadev.can.resize
               ? 0
               : refuse_room(addition, member, member->metadev, addition->need[member->index]);
}

static int make_plan(struct addition *addition)
{
    const struct array *array = addition->array;
    struct label *plan = label_recast(array->label, addition->grown->k, addition->grown->m);

    free(addition->plan);
    addition->plan = plan;
    note_members(addition, plan);
    addition->rewrites = plan->k > array->k || plan->m > array->m;
    FOR_EACH_PARITY (array, member)
        addition->rewrites |= entry_of(array, member)->capacity < geometry_rows(plan);
    if (addition->rewrites)
        plan->table_k = plan->table_m = 0;
    memset(addition->need, 0, sizeof addition->need);
    FOR_EACH_PARITY (array, member)
        if (place_records(addition, member))
            return -1;
    return 0;
}

static bool adds_members(const struct addition *addition)
{
    return addition->grown->m > addition->array->m ||
           memchr(addition->adds, true, sizeof addition->adds);
}

/* An old disk that is larger than parity must not keep the new members out. */
static int plan_what_fits(struct addition *addition)
{
    if (!make_plan(addition))
        return 0;
    if (!adds_members(addition))
        return -1;

    struct error cause = addition->check.error;

    addition->check.failed = false;
    FOR_EACH_BARE_DATA (addition->array, member)
        if (!addition->adds[member->index])
            addition->sizes[member->index] = entry_of(addition->array, member)->size;
    if (make_plan(addition))
        return -1;
    job_warn(addition->job, "the rest of the larger data disks stays out: %s", cause.text);
    return 0;
}

static int check_new_parity(struct addition *addition)
{
    const struct label *plan = addition->plan;
    uint64_t rows = geometry_rows(plan);

    FOR_COLUMNS (addition->grown, member, plan->k + addition->array->m, plan->k + plan->m) {
        targets_add(&addition->targets, member, member->metadev,
                    geometry_metadev_need(plan, &plan->entries[member->index], rows))
            ->may_grow = true;
        if (member->disk != member->metadev)
            targets_add(&addition->targets, member, member->disk, rows * plan->block_size)
                ->may_grow = true;
    }
    return targets_check(&addition->targets);
}

static void describe(const struct addition *addition)
{
    const struct array *array = addition->array;
    const struct label *plan = addition->plan;
    struct job *job = addition->job;
    uint64_t data = 0, recorded = array->label->recorded_rows;

    if (addition->rewrites)
        job_act(job, "write the records anew: %" PRIu64 " bytes for each parity",
                divide_up(recorded, records_per_page(plan)) * RECORD_COPIES * PAGE_BYTES);
    FOR_EACH_BARE_DATA (array, member)
        data += entry_of(array, member)->size;
    FOR_COLUMNS (addition->grown, member, plan->k + array->m, plan->k + plan->m)
        job_act(job,
                "%s %s (%s): read %" PRIu64 " bytes of data, write %" PRIu64
                ", and survive one more loss",
                addition->check.request.wipe[member->path] ? "overwrite" : "fill the blank",
                member->name, member->disk->path, data, recorded * plan->block_size);
    FOR_EACH_BARE_DATA (addition->grown, member) {
        const struct entry *entry = &plan->entries[member->index];

        if (entry->flags & ENTRY_JOINING)
            job_act(job,
                    "take in %" PRIu64
                    " bytes of %s (%s): read them, and rewrite at most as much of each parity",
                    entry->size - entry->synced_size, member->name, member->disk->path);
    }
}

static int extend_parity(struct addition *addition)
{
    uint64_t bytes = geometry_rows(addition->plan) * addition->plan->block_size;

    FOR_EACH_PARITY (addition->array, member) {
        int error = member->disk == member->metadev ? 0 : disk_stat(member->disk);

        if (!error && member->disk != member->metadev && member->disk->info.stamp.size < bytes)
            error = disk_extend(member->disk, bytes);
        if (error)
            return job_fail_write(addition->job, member, error);
    }
    return shape_take_sizes(addition->job, addition->need);
}

/* Writing the table takes a while. A member that differs from its stamp counts as edited, and one
 * that has come into use meanwhile would have its user's writes taken for damage. */
static int restamp_new_data(struct addition *addition)
{
    FOR_EACH_BARE_DATA (addition->grown, member) {
        if (!addition->adds[member->index])
            continue;
        if (refuse_in_use(&addition->check, member))
            return -1;
        if (disk_stat(member->disk) ||
            member->disk->info.stamp.size != addition->sizes[member->index])
            return job_fail(addition->job, "%s (%s) has changed its size, or has gone; try again",
                            member->name, member->disk->path);
        member_restamp(addition->grown, member);
        member_await_mtime_tick(addition->grown, member);
    }
    return 0;
}

/* The new records may land on the copies of the ends, so a scrub must not expect those. */
static void disown_copies(struct array *array)
{
    struct label_copies copies = array->label->copies;

    copies.digest = 0;
    label_note_copies(array, copies);
    label_outdate_copies(array);
}

static int carry_out(struct addition *addition)
{
    struct job *job = addition->job;
    struct array *array = addition->array;

    if (targets_make(&addition->targets))
        return -1;
    FOR_COLUMNS (addition->grown, member, addition->plan->k + array->m, addition->grown->columns) {
        job->checked[member->index - addition->plan->k][0] = member->disk->info;
        job->checked[member->index - addition->plan->k][1] = member->metadev->info;
    }
    job_accept(job);
    if (job_begin_writes(job, LABEL_JOB_NONE) || extend_parity(addition))
        return -1;
    disown_copies(array);
    if (labels_commit(array) ||
        (addition->rewrites ? table_rewrite(job, addition->plan, array->label->recorded_rows, 0)
                            : shape_stop(job, NULL)) ||
        restamp_new_data(addition))
        return -1;

    struct label *next =
        addition->rewrites ? table_label(array, addition->plan) : label_copy(array->label);

    note_members(addition, next);
    return shape_switch(job, next);
}

static int examine(struct addition *addition, bool *any)
{
    if (survey_data(addition))
        return -1;
    *any = adds_members(addition);
    for (unsigned c = 0; c < addition->array->k; c++)
        *any |= grows(addition, c);
    return *any ? plan_what_fits(addition) ?: check_new_parity(addition) : 0;
}

static int refuse_unsynced(struct job *job)
{
    const struct array *array = job->array;

    if (array->label->recorded_rows < geometry_rows(array->label) || array->label->map_bytes ||
        array->label->suspect_after || tally_of(array)->unsynced_rows)
        return job_refuse(job, ADVISE_SYNC_FIRST, NULL, "some rows of %s have no parity yet",
                          job->name);
    return shape_check_start(job, NULL);
}

static int begin(struct job *job)
{
    struct array *array = job->array;

    if (refuse_unsynced(job))
        return -1;

    struct array_spec spec = spec_grown(&array->listed, array->label);
    struct addition *addition = NEW(struct addition, 1);
    bool any = false;

    addition->job = job;
    addition->array = array;
    addition->check.array = addition->grown = array_open(array->env, &spec);
    addition->check.loop = job->loop;
    addition->check.request.kind = JOB_GROW;
    memcpy(addition->check.name, job->name, sizeof job->name);
    FOR_EACH_MEMBER (addition->grown, member)
        addition->check.request.wipe[member->path] =
            job->request.wipe_keys[key_number(&spec, member->path)];
    addition->targets.job = &addition->check;

    int result = examine(addition, &any);

    if (!result && !any && !job->in_label)
        job_warn(job, "nothing waits to be taken in");
    if (!result && any)
        describe(addition);
    if (!result && any && !job->request.dry_run)
        result = carry_out(addition);
    if (addition->check.failed)
        job_fail_with(job, &addition->check.error);
    array_close(addition->grown);
    free(addition->plan);
    free(addition);
    return result;
}

static bool is_still(const struct disk *disk, const struct disk_info *then)
{
    return disk->open && disk_is(&disk->info, then->stamp.inode, then->stamp.birth);
}

/* The switch has closed the disks, long after the operator's word, so a path may name another. */
static bool may_wipe(const struct job *job, const struct member *member)
{
    const struct disk_info *checked = job->checked[member->index - job->array->k];

    return job->request.wipe_keys[key_number(&job->array->spec, member->path)] &&
           (!job->switches ||
            (is_still(member->disk, &checked[0]) && is_still(member->metadev, &checked[1])));
}

static int rebuild_parity(struct job *job)
{
    const struct array *array = job->array;

    FOR_EACH_PARITY (array, member) {
        job->request.named[member->path] = is_new_parity(array, member);
        job->request.wipe[member->path] = is_new_parity(array, member) && may_wipe(job, member);
    }

    int result = memchr(job->request.named, true, MAX_PATHS) ? run_rebuild(job) : 0;

    memset(job->request.named, false, sizeof job->request.named);
    memset(job->request.wipe, false, sizeof job->request.wipe);
    return result;
}

/* Past the old rows, only the joining members have anything to read. An earlier try may have
 * recorded them all, and yet left some to be redone after a device was caught. */
static int protect_new_rows(struct job *job)
{
    struct array *array = job->array;
    struct rewrite rewrite = {0};

    if (array->label->recorded_rows >= geometry_rows(array->label) &&
        !(array->view->online ? array->label->map_bytes : array->label->suspect_after))
        return 0;
    if (array->view->online)
        return sync_online(job);
    FOR_EACH_PARITY (array, member)
        member_change(array, member, ON_PARITY_WRITE);
    return labels_commit(array) ?: rewrite_run(&rewrite, job, &(struct change_scan){0});
}

static int finish(struct job *job)
{
    struct array *array = job->array;

    if (job->request.dry_run) {
        FOR_EACH_MEMBER (array, member)
            if (entry_of(array, member)->flags & ENTRY_JOINING)
                job_act(job, "finish taking in %s (%s)", member->name, member->disk->path);
        return 0;
    }
    if (rebuild_parity(job) || shape_check(job, NULL))
        return -1;
    job_accept(job);
    if (cover_begin(job))
        return -1;
    FOR_EACH_BARE_DATA (array, member)
        if (entry_of(array, member)->flags & ENTRY_JOINING && cover_run(job, member, false))
            return -1;
    if (protect_new_rows(job) || shape_check(job, NULL))
        return -1;
    FOR_EACH_BARE_DATA (array, member) {
        const struct entry *entry = entry_of(array, member);

        if (!(entry->flags & ENTRY_JOINING))
            continue;
        if (entry->synced_size && array->spec.export)
            job_advise(job, ADVISE_GROW_FILESYSTEM, member,
                       "the export of %s now has %" PRIu64 " bytes", member->name, entry->size);
        member_change(array, member, ON_JOINED);
        member_note_size(array, member, entry->size, entry->size);
    }
    if (job->switches)
        job->resumed_bytes = 0; /* its passes began past the part that parity had */
    /* The job may have only finished an earlier one, and more may wait. */
    job->goes_on = !job->switches && !job->unattended;
    if (labels_commit(array))
        return -1;
    volume_announce(job->volume);
    return 0;
}

int grow_inplace(struct job *job)
{
    if (shape_unfinished(job->array->label))
        return finish(job);
    return job->unattended ? 0 : begin(job);
}
