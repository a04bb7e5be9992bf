/* create: labels the parity members. It only looks at the data members. */
#include "array/assemble.h"
#include "array/labels.h"
#include "array/member.h"
#include "array/twin.h"
#include "base/text.h"
#include "job/target.h"

#include <inttypes.h>
#include <stdio.h>

static int check_data(struct job *job, const struct member *member)
{
    const struct array *array = job->array;

    if (job->request.wipe[member->column]) {
        job_fail(job, "create never writes to a data member, so --wipe %s is a mistake",
                 member->name);
        job->error.outcome = OUTCOME_USAGE;
        return -1;
    }
    if (!member->readable)
        return job_fail(job, "cannot read %s (%s): %s; check the path", member->name,
                        member->disk->path, member->detail);
    if (!array->label && member->state != MEMBER_OK)
        return job_fail_with(job, &array->fault);
    if (member->stamp.size > MAX_MEMBER_BYTES)
        return job_fail(job, "%s is larger than the limit of 64 PiB", member->name);
    for (const struct member *other = array->members; other < member; other++)
        if (same_disk(&other->disk->info, &member->disk->info))
            return job_fail(job, "%s (%s) is the same disk as %s; give each its own", member->name,
                            member->disk->path, other->name);
    return 0;
}

/* Random, version 4. */
static void make_uuid(struct loop *loop, uint8_t *uuid)
{
    uint64_t halves[2] = {loop_random(loop), 0};

    halves[1] = loop_random(loop);
    memcpy(uuid, halves, UUID_BYTES);
    uuid[6] = (uuid[6] & 0x0f) | 0x40;
    uuid[8] = (uuid[8] & 0x3f) | 0x80;
}

/* The smallest member decides, less the slack that lets a slightly smaller replacement fit. */
static void lay_out_stripes(const struct array *array, struct label *label)
{
    uint64_t chunk_rows = label->chunk_size / label->block_size;
    const struct disk *smallest = array->disks[0];

    for (unsigned c = 0; c < array->columns; c++)
        if (array->disks[c]->info.stamp.size < smallest->info.stamp.size)
            smallest = array->disks[c];
    label->log_bytes = geometry_log_bytes(smallest->info.stamp.size, label->block_size);
    place_home(label, label->entries, smallest, 0);

    uint64_t rows = MAX(round_down(label->entries[0].capacity, chunk_rows), chunk_rows);

    for (unsigned c = 0; c < array->columns; c++)
        geometry_place(label, &label->entries[c], rows);
    geometry_make_map(label, array->env->tuning.min_granule_pages);
}

static struct label *draft_label(const struct array *array)
{
    struct label *label = label_new(array->k, array->m);
    uint64_t longest = 0;

    make_uuid(array->loop, label->uuid);
    memcpy(label->name, array->spec.name, sizeof label->name);
    label->layout = array->spec.layout;
    label->block_size = array->spec.block_size;
    label->chunk_size = is_striped(array) ? array->spec.chunk_size : 0;
    FOR_EACH_MEMBER (array, member) {
        struct entry *entry = &label->entries[member->column];

        if (is_data(array, member)) {
            entry->stamp = member->disk->info.stamp;
            entry->size = entry->synced_size = entry->stamp.size;
            longest = MAX(longest, entry->size);
        } else {
            entry->flags =
                ENTRY_HOLDS_RECORDS | (member->home != member->disk ? ENTRY_HAS_META : 0);
        }
    }
    label->log_bytes = geometry_log_bytes(longest, label->block_size);
    if (is_striped(array))
        lay_out_stripes(array, label);
    return label;
}

static void list_targets(struct targets *targets, const struct label *label)
{
    uint64_t rows = geometry_rows(label);

    if (is_striped(targets->job->array)) {
        FOR_EACH_PATH (targets->job->array, member)
            targets_add(targets, member, member->disk,
                        geometry_home_bytes(label, label->entries) +
                            (member->column < label->k + label->m ? SLACK_BYTES : 0));
        return;
    }
    FOR_EACH_PARITY (targets->job->array, member) {
        struct target *home = targets_add(targets, member, member->home,
                                          home_need(label, &label->entries[member->column], rows));

        home->need = home->room;
        home->may_grow = true;
        if (member->disk != member->home)
            targets_add(targets, member, member->disk, rows * label->block_size)->may_grow = true;
        if (twin_of(targets->job->array, member))
            targets_add(targets, member, twin_of(targets->job->array, member)->disk, home->need)
                ->may_grow = true;
    }
}

static void list_actions(const struct targets *targets)
{
    for (const struct target *target = targets->items; target < targets->items + targets->count;
         target++) {
        char text[MAX_PATH_BYTES + 100];

        snprintf(text, sizeof text, "%s %s (%s), of %" PRIu64 " bytes",
                 target->absent                                     ? "make"
                 : targets->job->request.wipe[target->member->path] ? "overwrite"
                                                                    : "use the blank",
                 target->name, target->disk->path, MAX(target->old_size, target->need));
        json_array_append_new(targets->job->actions, text_json(text));
    }
}

static bool share_drive(const struct disk *a, const struct disk *b)
{
    return a && b && a->open && b->open && a->info.drive == b->info.drive;
}

static void warn_of_few_homes(struct job *job)
{
    const struct array *array = job->array;

    if (array->spec.export && array->m == 1 && !array->metas[0])
        job_warn(job, "parity1 holds the only journal and checksums, so the exports stop if it "
                      "dies. To avoid that, set meta1 to a file on another disk before you create "
                      "the array");
}

/* One warning for each device, however many share it. */
static void warn_of_shared_drives(struct job *job)
{
    const struct array *array = job->array;
    const struct disk *disks[MAX_COLUMNS + 2 * MAX_PARITY] = {0};
    unsigned metas = array->columns + array->m, count = metas + array->m;

    memcpy(disks, array->disks, array->columns * sizeof(struct disk *));
    memcpy(disks + array->columns, array->metas, array->m * sizeof(struct disk *));
    for (unsigned r = 0; r < array->m; r++)
        disks[metas + r] = array->twins[r].disk;
    for (unsigned a = 0; a < count; a++) {
        char names[(MAX_COLUMNS + 2 * MAX_PARITY) * 14] = "";
        const struct disk *first = disks[a];
        unsigned sharing = 0;

        for (unsigned b = a; b < count; b++) {
            char *end = names + strlen(names);
            size_t left = sizeof names - strlen(names);
            const char *comma = sharing ? ", " : "";

            if (!share_drive(first, disks[b]))
                continue;
            if (b < array->columns)
                snprintf(end, left, "%s%s", comma, array->members[b].name);
            else
                snprintf(end, left, "%s%s%u", comma, meta_key(array, disks[b]),
                         b - (b < metas ? array->columns : metas) + 1);
            disks[b] = NULL;
            sharing++;
        }
        if (sharing > 1)
            job_warn(job, "%s share a device, so one failure can take them all", names);
    }
}

static int label_spares(struct targets *targets)
{
    struct job *job = targets->job;

    FOR_EACH_STANDBY (job->array, member) {
        int result =
            labels_write_spare(job->array, member->disk, targets_find(targets, member)->sampled);

        if (result)
            job_warn(job, "%s (%s) could not be labelled as a spare: %s", member->name,
                     member->disk->path, strerror(-result));
    }
    return 0;
}

static int write_labels(struct targets *targets, struct label *label)
{
    struct job *job = targets->job;
    struct array *array = job->array;
    uint64_t rows = geometry_rows(label);

    array->label = label;
    FOR_EACH_MEMBER (array, member) {
        member_note_paths(array, member);
        member->readable = true;
        if (is_data(array, member))
            continue;
        if (!is_striped(array))
            place_home(label, entry_of(array, member), member->home, rows);
        if (targets_find(targets, member)->sampled)
            entry_of(array, member)->flags |= ENTRY_SAMPLED;
        if (twin_of(array, member)) {
            const struct stamp *stamp = &twin_of(array, member)->disk->info.stamp;

            entry_of(array, member)->meta_copy =
                (struct meta_copy){.inode = stamp->inode, .birth = stamp->birth};
        }
        member->active = true;
    }
    if (!labels_advance(array) && !array->dropped)
        return label_spares(targets);
    targets_undo(targets);
    FOR_EACH_HOME (array, member)
        if (member->state != MEMBER_OK)
            job_fail(job, "cannot label %s (%s): %s; replace it, and create the array again",
                     member->name, member->home->path, member->detail);
    return -1;
}

int run_create(struct job *job)
{
    struct array *array = job->array;
    struct targets targets = {.job = job};

    if (array->locked_out)
        return job_fail_with(job, &array->fault);
    FOR_EACH_DATA (array, member)
        if (check_data(job, member))
            return -1;

    FOR_EACH_PATH (array, member)
        if (is_striped(array) && !member->readable)
            return job_fail(job,
                            "cannot read %s (%s): %s; every member of a striped array must exist",
                            member->name, member->disk->path, member->detail);

    /* From here on, the configuration alone says which disk is which. */
    job->accepted = true;
    assemble_reset(array);

    struct label *label = draft_label(array);

    list_targets(&targets, label);

    bool failed = targets_check(&targets) ||
                  (!job->request.dry_run && (targets_make(&targets) || targets_clear(&targets)));

    if (!failed) {
        list_actions(&targets);
        warn_of_shared_drives(job);
        warn_of_few_homes(job);
    }
    if (failed || job->request.dry_run) {
        free(label);
        return failed ? -1 : 0;
    }
    array->known = false;
    return write_labels(&targets, label);
}
