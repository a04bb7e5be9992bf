/* create: labels the parity members. It only looks at the data members. */
#include "assembly/assemble.h"
#include "job/target.h"
#include "layout/geometry.h"
#include "membership/join.h"
#include "membership/mirror.h"
#include "membership/quorum.h"

#include <inttypes.h>

static int check_data(struct job *job, const struct member *member)
{
    const struct array *array = job->array;

    if (job->request.wipe[member->index]) {
        job_refuse(job, ADVISE_NO_WIPE_OF_DATA, member, "");
        job->error.outcome = OUTCOME_USAGE;
        return -1;
    }
    if (!member->readable)
        return job_fail(job, "cannot read %s (%s): %s; check the path", member->name,
                        member->disk->path, member->detail);
    if (!array->label && member->state != MEMBER_OK)
        return job_fail_with(job, &array->view->fault);
    if (member->stamp.size > MAX_MEMBER_BYTES)
        return job_fail(job, "%s is larger than the limit of 64 PiB", member->name);
    for (const struct member *other = array->members; other < member; other++)
        if (same_disk(&other->disk->info, &member->disk->info))
            return job_fail(job, "%s (%s) is the same disk as %s; give each its own", member->name,
                            member->disk->path, other->name);
    return 0;
}

static void list_targets(struct targets *targets, const struct label *label)
{
    uint64_t rows = geometry_rows(label);

    if (targets->job->array->layout->interchangeable) {
        FOR_EACH_PATH (targets->job->array, member)
            targets_add(targets, member, member->disk,
                        geometry_metadev_bytes(label, label->entries) +
                            (member->index < label->k + label->m ? SLACK_BYTES : 0));
        return;
    }
    FOR_EACH_PARITY (targets->job->array, member) {
        struct target *metadev =
            targets_add(targets, member, member->metadev,
                        geometry_metadev_need(label, &label->entries[member->index], rows));

        metadev->need = metadev->room;
        metadev->may_grow = true;
        if (member->disk != member->metadev)
            targets_add(targets, member, member->disk, rows * label->block_size)->may_grow = true;
        if (mirror_of(targets->job->array, member))
            targets_add(targets, member, mirror_of(targets->job->array, member)->disk,
                        metadev->need)
                ->may_grow = true;
    }
}

static void list_actions(const struct targets *targets)
{
    struct job *job = targets->job;

    for (const struct target *target = targets->items; target < targets->items + targets->count;
         target++)
        job_act(job, "%s %s (%s), of %" PRIu64 " bytes",
                target->absent                            ? "make"
                : job->request.wipe[target->member->path] ? "overwrite"
                                                          : "use the blank",
                target->name, target->disk->path, MAX(target->old_size, target->need));
}

static void warn_of_few_metadevs(struct job *job)
{
    const struct array *array = job->array;

    if (array->spec.export && array->m == 1 && !array->spec.meta[0])
        job_warn(job, "parity1 holds the only journal and checksums, so the exports stop if it "
                      "dies. To avoid that, set meta1 to a file on another disk before you create "
                      "the array");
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
    bool sampled[MAX_COLUMNS] = {0};

    FOR_EACH_METADEV (array, member)
        sampled[member->index] = targets_find(targets, member)->sampled;
    label_adopt_draft(array, label, sampled);
    if (!labels_advance(array) && !array->view->dropped)
        return label_spares(targets);
    targets_undo(targets);
    FOR_EACH_METADEV (array, member)
        if (member->state != MEMBER_OK)
            job_fail(job, "cannot label %s (%s): %s; replace it, and create the array again",
                     member->name, member->metadev->path, member->detail);
    return -1;
}

int run_create(struct job *job)
{
    struct array *array = job->array;
    struct targets targets = {.job = job};
    struct error gap;

    if (array->view->locked_out)
        return job_fail_with(job, &array->view->fault);
    if (spec_has_gap(&array->spec, NULL, &gap))
        return job_fail_with(job, &gap);
    FOR_EACH_BARE_DATA (array, member)
        if (check_data(job, member))
            return -1;

    FOR_EACH_PATH (array, member)
        if (array->layout->interchangeable && !member->readable)
            return job_fail(job,
                            "cannot read %s (%s): %s; every member of a striped array must exist",
                            member->name, member->disk->path, member->detail);

    /* From here on, the configuration alone says which disk is which. */
    assemble_reset(array);

    struct label *label = label_draft(array);

    list_targets(&targets, label);

    bool failed = targets_check(&targets);

    if (!failed && !job->request.dry_run) {
        /* Not job_accept(): with --background too, the command waits for the warnings. */
        job->accepted = true;
        failed = targets_make(&targets) || targets_clear(&targets);
    }
    if (!failed) {
        list_actions(&targets);
        job_warn_of_shared_drives(job);
        warn_of_few_metadevs(job);
    }
    if (failed || job->request.dry_run) {
        free(label);
        return failed ? -1 : 0;
    }

    return write_labels(&targets, label);
}
