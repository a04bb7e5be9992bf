/* The disk that a member is to move to: its checks, and the writes that come before the copy. */
#include "job/move.h"
#include "job/target.h"
#include "journal/redo.h"
#include "layout/geometry.h"
#include "membership/blank.h"
#include "membership/find.h"
#include "membership/former.h"
#include "membership/health.h"
#include "membership/join.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/room.h"

#include <errno.h>

/* Everything keeps its offset, so a disk that is smaller than the old one may not do. */
static uint64_t bytes_needed(const struct move *move)
{
    const struct array *array = move->array;
    const struct entry *entry = entry_of(array, move->member);

    if (is_bare_data(array, move->member))
        return entry->size;
    if (move->from != move->member->metadev)
        return geometry_rows(array->label) * array->label->block_size;
    return MAX(geometry_metadev_bytes(array->label, entry),
               copies_area_of(array, move->member).end + LABEL_AREA_BYTES);
}

/* 1 if it holds only zeros from `offset` up to `end`, 0 if not, or -errno. */
static int scan(const struct move *move, uint64_t offset, uint64_t end)
{
    struct zeros_scan scan = {offset, .end = MIN(end, move->to->info.stamp.size)};
    int zeros = 1;

    while (zeros == 1 && scan.offset < scan.end)
        zeros = move_check(move) || job_must_stop(move->job)
                    ? -ECANCELED
                    : disk_scan_zeros(move->array->env, move->to, &scan);
    return zeros;
}

static int scan_between_labels(const struct move *move)
{
    return scan(move, LABEL_AREA_BYTES, geometry_label_offset(1, move->to->info.stamp.size));
}

/* The successor, as if it were a standby. It counts as a `spare` if an earlier try wrote to it.
 * Without a label to show what it holds now, move_recognise() has to read it. */
static struct member describe_successor(const struct move *move)
{
    struct array *array = move->array;
    const struct member *member = move->member;
    bool unfinished = entry_of(array, member)->flags & ENTRY_MOVING;
    struct member seen = {.index = member->index,
                          .path = member->path,
                          .disk = move->to,
                          .metadev = move->from == member->metadev ? move->to : member->metadev};
    struct labels labels = {0};

    memcpy(seen.name, member->name, sizeof seen.name);
    if (path_open(array, move->to))
        return seen;
    if (seen.metadev != move->to) {
        seen.spare = disk_has_half_copy(array, member, move->to) &&
                     !(is_bare_data(array, member) && move->to->info.can.resize &&
                       move->to->info.stamp.size > member->extent);
    } else if (!labels_read(array->env, move->to, &labels) && labels.newest) {
        seen.spare = same_array(labels.newest, array->label) &&
                     (labels.newest->self == SELF_SPARE ||
                      (unfinished && labels.newest->self == member->index));
        seen.sampled = seen.spare && labels.newest->entries[0].flags & ENTRY_SAMPLED;
    } else {
        /* Its first label may have been torn, and then nothing else was written. */
        seen.spare =
            unfinished && disk_is_blank(array->env, move->to) == 0 &&
            disk_is_blank_but_for_labels(array->env, move->to, label_room(array->label)) == 1 &&
            scan_between_labels(move) == 1;
    }
    free(labels.newest);
    return seen;
}

/* The configuration does not list a former disk, so its own checks cannot see these. */
static int refuse_overlaps(const struct move *move)
{
    const struct array_env *env = move->array->env;

    FOR_EACH_MEMBER (move->array, member)
        if (member_successor(move->array, member) && env->paths_overlap &&
            env->paths_overlap(env->arg, member->disk->path, move->to->path))
            return job_fail(move->job, "%s overlaps %s, which %s is still on; use another disk",
                            move->to->path, member->disk->path, member->name);
    return 0;
}

/* A loop device takes no lock on its file. */
static int refuse_writers(const struct move *move)
{
    if (move->to->open && disk_find_writers(move->to) == WRITERS_SOME)
        return job_fail(move->job, "%s is open for writing elsewhere; close it first",
                        move->to->path);
    return 0;
}

static int scan_used_places(const struct move *move)
{
    const struct array *array = move->array;
    uint64_t rows = geometry_rows(array->label);
    int zeros = 1;

    for (uint64_t row = 0, end; zeros == 1 && row < rows; row = end) {
        end = MIN(recorded_stretch_end(array, row), rows);
        if (is_bare_data(array, move->member) || row_is_recorded(array, row))
            zeros = scan(move, member_offset(array, move->member, row),
                         member_offset(array, move->member, end));
    }
    return zeros;
}

/* Mirrored writes are not checked, so a disk that was only sampled is read first. A failing member
 * cannot wait for that, so of its spare only the places in use are read, and the rest stays
 * guarded. In a widening, those places do not lie in order. */
static int look_ahead(struct move *move, const struct member *target)
{
    const struct array *array = move->array;
    bool hurries =
        move->standby && member_is_failing(array, move->member) && !array->label->widening.stage;

    move->sampled = hurries || is_bare_data(array, move->member);

    int zeros = move->sampled ? scan_used_places(move) : scan_between_labels(move);

    if (zeros == -ECANCELED)
        return job_fail(move->job, "stopped while checking that %s is blank", move->to->path);
    if (!zeros) {
        struct error error;

        error_advise(
            &error,
            advice_with(advise(array,
                               move->standby ? ADVISE_WIPE_STANDBY : ADVISE_CHECK_PATH_OR_ADD_WIPE,
                               move->member),
                        target->name),
            "%s (%s) passed for blank, but holds something else", target->name, move->to->path);
        return job_fail_with(move->job, &error);
    }
    move->to->mirror_error = MIN(zeros, 0);
    return move_check(move);
}

static int check_and_make(struct move *move, struct targets *targets, const struct member *target)
{
    struct job *job = move->job;
    struct target *found = targets_add(targets, target, move->to, bytes_needed(move));
    bool wiped = job->request.wipe[target->path];

    found->own = target->spare;
    move->resumed = target->spare && !wiped && move->from != move->member->metadev;
    if (job_refuse_displaced(job, target) || refuse_overlaps(move) || refuse_writers(move) ||
        targets_check(targets) || targets_make(targets))
        return -1;
    job_accept(job);
    move->sampled = !wiped && (found->sampled || target->sampled);
    move->zeros = found->blank && !(wiped && found->sampled);
    return move->sampled ? look_ahead(move, target) : 0;
}

/* A data file ends as long as the member, and has holes where the member has zeros. */
static int size_data_file(struct move *move)
{
    int result = move->zeros ? 0 : disk_truncate(move->to, 0);

    move->zeros = true;
    return result ?: disk_truncate(move->to, move->member->extent) ?: disk_stat(move->to);
}

static int first_writes(struct move *move)
{
    struct array *array = move->array;

    if (is_bare_data(array, move->member))
        return move->to->info.can.resize ? size_data_file(move) : 0;
    if (move->from != move->member->metadev)
        return 0;
    return labels_write_spare(array, move->to, false)
               ?: array->view->online ? 0
                                      : redo_erase(array, move->to);
}

static int begin(struct move *move)
{
    if (job_begin_writes(move->job, LABEL_JOB_REBUILD) || move_check(move))
        return -1;
    member_begin_move(move->array, move->member, move->to);
    return labels_advance(move->array);
}

int move_prepare(struct move *move)
{
    struct job *job = move->job;
    struct member target = move->standby ? *move->standby : describe_successor(move);
    struct targets *targets = NEW(struct targets, 1);

    targets->job = job;

    bool failed = check_and_make(move, targets, &target) || begin(move) ||
                  (move->resumed && move_recognise(move)) || targets_clear(targets);

    free(targets);
    if (move->standby)
        spare_note_move(move->array, move->standby,
                        failed && job->unattended && !job_must_stop(job) &&
                            !move->array->view->dropped);
    if (failed)
        return -1;
    move->to->mirror_error = first_writes(move);
    return move_check(move);
}

int move_check_target(const struct move *move)
{
    struct disk_info now;
    struct labels labels = {0};
    int result = disk_flush(move->to) ?: disk_look(move->to, &now);

    if (result || !same_disk(&now, &move->to->info) || now.stamp.size < move->to->info.stamp.size)
        return result ?: -EBADMSG;
    if (move->from != move->member->metadev)
        return disk_stat(move->to);
    /* Its label was the first thing written, so it shows whether the disk was emptied since. */
    result = labels_read(move->array->env, move->to, &labels);
    if (!result && (!same_array(labels.newest, move->array->label) ||
                    labels.verdict[0] != LABEL_VALID || labels.verdict[1] != LABEL_VALID))
        result = -EBADMSG;
    free(labels.newest);
    return result;
}
