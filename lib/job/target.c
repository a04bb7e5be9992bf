#include "job/target.h"

#include "layout/geometry.h"
#include "membership/blank.h"
#include "membership/find.h"
#include "membership/mirror.h"
#include "policy/seen.h"

#include <errno.h>
#include <inttypes.h>
#include <uuid/uuid.h>

/* A larger disk could take hours to read, so only its start is read ahead, which holds the log. */
#define LOOK_AHEAD_BYTES (4 * GIB)
#define START_BYTES (128 * MIB)

struct target *targets_add(struct targets *targets, const struct member *member, struct disk *disk,
                           uint64_t need)
{
    struct target *target = &targets->items[targets->count++];

    *target = (struct target){.member = member, .disk = disk, .need = need, .room = need};
    if (disk == member->metadev)
        target->room += SLACK_BYTES;
    if (disk == member->disk)
        memcpy(target->name, member->name, sizeof target->name);
    else
        snprintf(target->name, sizeof target->name, "%s%u", meta_key(targets->job->array, disk),
                 member->index - targets->job->array->k + 1);
    return target;
}

static int refuse_content(struct job *job, const struct target *target)
{
    struct labels labels = {0};
    struct disk_probe probe = {0};
    char found[200] = "is not blank";
    enum advice_kind advice = ADVISE_CHECK_PATH_OR_ADD_WIPE;

    if (!labels_read(job->array->env, target->disk, &labels) && labels.newest) {
        char uuid[UUID_STR_LEN];

        if (job->request.kind == JOB_CREATE)
            advice = ADVISE_REBUILD_OR_ADD_WIPE;
        uuid_unparse_lower(labels.newest->uuid, uuid);
        snprintf(found, sizeof found, "already belongs to array %s (%s)", labels.newest->name,
                 uuid);
    } else if (!disk_probe(target->disk, &probe) && probe.signature[0]) {
        snprintf(found, sizeof found, "holds %s", probe.signature);
    } else if (target->data_before) {
        snprintf(found, sizeof found, "is not blank: it holds data shortly before offset %" PRIu64,
                 target->data_before);
    }
    free(labels.newest);
    if (labels.placement == PLACEMENT_ELSEWHERE || labels.placement == PLACEMENT_UNPROVEN)
        return job_fail(job, "%s (%s) %s", target->name, target->disk->path,
                        placement_cause(labels.placement));
    return job_refuse(job, advice, target->member, "%s (%s) %s", target->name, target->disk->path,
                      found);
}

static int refuse_alias(struct job *job, const struct target *target)
{
    FOR_EACH_PATH (job->array, member) {
        const struct disk *disks[] = {member->disk, member->metadev};

        for (unsigned i = 0; i < COUNT_OF(disks); i++)
            if (disks[i] && disks[i] != target->disk && disks[i]->open &&
                same_disk(&disks[i]->info, &target->disk->info))
                return job_fail(job, "%s (%s) is the same disk as %s; give each its own",
                                target->name, target->disk->path, member->name);
    }
    return 0;
}

static int refuse_size(struct job *job, const struct target *target, bool may_grow)
{
    const struct disk_info *info = &target->disk->info;
    const struct member *member = target->member;
    char other_way[80] = "";

    if (info->stamp.size >= target->need ||
        (info->can.resize &&
         (job->array->layout->interchangeable ? target->own : may_grow || !info->stamp.size)))
        return 0;
    if (info->can.resize && !job->array->layout->interchangeable)
        snprintf(other_way, sizeof other_way, ", or remove the file to have it made anew");
    else if (member->metadev == member->disk && job->request.kind == JOB_CREATE &&
             !job->array->layout->interchangeable)
        snprintf(other_way, sizeof other_way,
                 ", or set meta%u to keep its labels and records in a file",
                 member->index - job->array->k + 1);
    return job_fail(job, "%s (%s) has %" PRIu64 " bytes and needs %" PRIu64 "; use a larger one%s",
                    target->name, target->disk->path, info->stamp.size, target->need, other_way);
}

/* These two give 1 if so, 0 if not, or -errno. */
static int is_zeros_from(struct job *job, struct target *target, uint64_t offset, uint64_t most)
{
    struct zeros_scan scan = {.offset = offset};
    uint64_t size = target->disk->info.stamp.size;
    int result = 1;

    while (result == 1 && scan.offset < size && scan.read_bytes < most)
        result =
            job_must_stop(job) ? -ECANCELED : disk_scan_zeros(job->array->env, target->disk, &scan);
    target->sampled = scan.offset < size;
    target->data_before = result ? 0 : MIN(scan.offset, size);
    return result;
}

/* Nothing checks a meta file later, nor the part of an image that is to be cut off. */
static int holds_nothing(struct job *job, struct target *target)
{
    struct disk *disk = target->disk;
    bool data = is_bare_data(job->array, target->member);
    bool whole = disk->info.stamp.size <= LOOK_AHEAD_BYTES || disk != target->member->disk ||
                 (data && disk->info.can.resize);
    int result = disk_is_blank(job->array->env, disk);

    if (result != 1 || (data && target->member->has_content))
        return MIN(result, 0);
    return is_zeros_from(job, target, 0, whole ? UINT64_MAX : START_BYTES);
}

/* 1 if it may be overwritten, 0 if not, or -errno. A data member's disk that needs no --wipe is
 * known as blank even with it, so that whatever is written to it later can be told apart. */
static int check_content(struct job *job, struct target *target, bool vouched)
{
    if (target->check_tail)
        return is_zeros_from(job, target, target->need, UINT64_MAX);
    if (target->own || (vouched && !is_bare_data(job->array, target->member)))
        return 1;

    int result = holds_nothing(job, target);

    target->blank = result == 1;
    target->sampled &= target->blank;
    return vouched && result != -ECANCELED ? 1 : result;
}

/* A file that is made there would fill the filesystem underneath, and be hidden by the mount. */
static int refuse_bare_folder(struct job *job, const struct target *target)
{
    seen_update(job->array);
    return target->member->lacks_filesystem
               ? job_refuse(job, ADVISE_MOUNT, NULL, "%s is missing, since %s",
                            target->member->name, target->member->detail)
               : 0;
}

static int check_target(struct job *job, struct target *target)
{
    struct disk *disk = target->disk;
    bool vouched = target->own || job->request.wipe[target->member->path];
    int result = disk->open && !disk->dead ? 0 : disk_open(disk, OPEN_READ);

    /* With nobody watching, an absent file may only be on a filesystem that is not mounted yet. */
    target->absent = result == -ENOENT && !job->unattended && !job->array->layout->interchangeable;
    target->blank = target->absent;
    if (target->absent)
        return refuse_bare_folder(job, target);
    if (result)
        return job_fail(job, "cannot open %s (%s): %s; check the path, or replace the disk",
                        target->name, disk->path, disk_open_failure(result));
    if (refuse_alias(job, target) ||
        (disk == target->member->disk && job_refuse_enclosing(job, target->member)) ||
        job_refuse_mounted(job, target->name, disk, "unmount it first"))
        return -1;
    result = path_lock(disk);
    if (result == -EBUSY)
        return job_fail(job, "%s (%s) is in use by another process or array; check the path",
                        target->name, disk->path);
    if (!result && evidence_of(job->array, target->member)->has_writer)
        return job_fail_writer(job, target->member);
    if (!result)
        result = check_content(job, target, vouched);
    if (result == -ECANCELED)
        return job_fail(job, "stopped while checking that %s is blank; nothing was written to it",
                        target->name);
    if (result < 0)
        return job_fail(job, "cannot use %s (%s): %s; check the disk", target->name, disk->path,
                        disk_open_failure(result));
    if (!result)
        return refuse_content(job, target);
    target->old_size = disk->info.stamp.size;
    return refuse_size(job, target, vouched || target->may_grow);
}

int targets_check(struct targets *targets)
{
    for (unsigned i = 0; i < targets->count; i++)
        if (check_target(targets->job, &targets->items[i]))
            return -1;
    return 0;
}

const struct target *targets_find(const struct targets *targets, const struct member *member)
{
    static const struct target none;

    for (unsigned i = 0; i < targets->count; i++)
        if (targets->items[i].disk == member->disk)
            return &targets->items[i];
    return &none;
}

static void make_target(void *arg, unsigned index)
{
    struct targets *targets = arg;
    struct target *target = &targets->items[index];
    struct disk *disk = target->disk;
    int result = target->absent ? disk_open(disk, OPEN_CREATE) : 0;

    target->created = target->absent && !result;
    /* A striped array is as sparse as its members were made. */
    if (!result && disk->info.can.resize && !is_bare_data(targets->job->array, target->member) &&
        (!targets->job->array->layout->interchangeable || target->old_size < target->need)) {
        result =
            disk_reserve(disk, 0, target->old_size < target->need ? target->room : target->need);
        if (!result)
            result = disk_flush(disk);
        if (!result)
            result = disk_stat(disk);
    }
    target->result = result;
}

void targets_undo(struct targets *targets)
{
    for (struct target *target = targets->items; target < targets->items + targets->count; target++)
        if (target->created)
            disk_remove(target->disk);
        else if (!target->absent && target->old_size < target->need &&
                 !is_bare_data(targets->job->array, target->member))
            disk_truncate(target->disk, target->old_size);
}

static int run_on_all(struct targets *targets, void (*run)(void *arg, unsigned index),
                      const char *verb)
{
    parallel(targets->job->loop, targets->count, run, targets);
    for (struct target *target = targets->items; target < targets->items + targets->count; target++)
        if (target->result) {
            targets_undo(targets);
            return job_fail(targets->job,
                            "cannot %s %s (%s), which needs %" PRIu64
                            " bytes: %s; check the path and the free space",
                            verb, target->name, target->disk->path, target->room,
                            strerror(-target->result));
        }
    return 0;
}

int targets_make(struct targets *targets)
{
    return targets_refuse_remote_aliases(targets) ?: run_on_all(targets, make_target, "make");
}

static void clear_target(void *arg, unsigned index)
{
    struct targets *targets = arg;
    struct target *target = &targets->items[index];

    if (target->old_size && !target->own && targets->job->request.wipe[target->member->path] &&
        !is_bare_data(targets->job->array, target->member))
        target->result = disk_make_blank(targets->job->array->env, target->disk);
}

int targets_clear(struct targets *targets)
{
    return run_on_all(targets, clear_target, "write to");
}

bool has_only_torn_labels(const struct array *array, struct disk *disk)
{
    struct labels labels = {0};

    if (labels_read(array->env, disk, &labels))
        return false;
    free(labels.newest);
    for (unsigned copy = 0; copy < 2; copy++)
        if (labels.verdict[copy] == LABEL_VALID || labels.verdict[copy] == LABEL_TOO_NEW)
            return false;
    return disk_is_blank_but_for_labels(array->env, disk, label_room(array->label)) == 1;
}

bool has_torn_first_label(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    return entry->state != ENTRY_OK && !entry->rebuilt_rows && member->metadev->open &&
           !member->blank && has_only_torn_labels(array, member->metadev);
}
