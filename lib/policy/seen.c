#include "policy/seen.h"

#include "membership/member.h"
#include "membership/mirror.h"
#include "policy/policy.h"
#include "runtime/aside.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

/* After a folder has hung, since each try would leave another thread behind. */
#define REST (600 * SECOND)

enum purpose {
    PURPOSE_RECALL,
    PURPOSE_NOTE,
    PURPOSE_NOTE_COMPARED,
    PURPOSE_FORGET,
};

/* Of one path, beside its sighting. */
struct place {
    unsigned column;
    enum protection protection;
    struct stamp device;  /* of a data block device that is open; else zeros */
    bool sets_split_edit; /* to what the sighting has; otherwise it stays as it was */
    bool holds_member;    /* a file that is in service */
    bool is_absent;
    bool in_label; /* the member was last at this path */
    bool is_mirror;
    bool doubted;   /* the labels may be outdated, so a later generation is not forgotten */
    bool unmounted; /* the answer: the filesystem of its `mount_point` is missing */
};

/* All that the thread touches, since after a timeout it outlives its caller. */
struct call {
    enum purpose purpose;
    char folder[PATH_MAX], array[MAX_NAME_BYTES + 1];
    struct sightings before, now;
    struct place places[MAX_PATHS + MAX_PARITY];
    bool remembered;
    const struct member *edited; /* whose `split_edit` is news, or NULL; not for the thread */
};

/* By device numbers: a sandbox's bind mounts would give the daemon other mount points than the
 * command has. */
static bool is_top_of_filesystem(const char *folder)
{
    char parent[PATH_MAX + sizeof "/.."];
    struct stat own, above;

    snprintf(parent, sizeof parent, "%s/..", folder);
    return !stat(folder, &own) && !stat(parent, &above) &&
           (own.st_dev != above.st_dev || own.st_ino == above.st_ino);
}

static void set_mount_point(struct sighting *sighting, const char *folder)
{
    memset(sighting->mount_point, 0, sizeof sighting->mount_point);
    if (strlen(folder) < sizeof sighting->mount_point)
        memcpy(sighting->mount_point, folder, strlen(folder));
}

static void find_mount_point(struct sighting *sighting)
{
    char real[PATH_MAX];

    if (!realpath(sighting->path, real))
        return;

    char *folder = dirname(real);

    while (folder[1] && !is_top_of_filesystem(folder))
        folder = dirname(folder);
    set_mount_point(sighting, folder);
}

static bool is_empty_folder(const char *path)
{
    DIR *folder = opendir(path);
    unsigned entries = 0;

    if (!folder)
        return false;
    while (entries <= 2 && readdir(folder))
        entries++;
    closedir(folder);
    return entries <= 2;
}

/* With nothing remembered, an empty folder where the member used to be is the sign of it. */
static bool lacks_filesystem(struct sighting *sighting, bool in_label)
{
    char path[sizeof sighting->path];

    if (path_is_remote(sighting->path) || !access(sighting->path, F_OK) || errno != ENOENT)
        return false;
    if (!sighting->mount_point[0]) {
        const char *folder = dirname(memcpy(path, sighting->path, sizeof path));

        if (!in_label || !is_empty_folder(folder) || is_top_of_filesystem(folder))
            return false;
        set_mount_point(sighting, folder);
    }
    return !is_top_of_filesystem(sighting->mount_point);
}

static void compare_protection(const struct sighting *before, struct sighting *now,
                               const struct place *place)
{
    if (place->protection == PROTECTION_ON) {
        now->write_protected = true;
        now->serial = place->device.birth;
        now->size = place->device.size;
    } else if (place->protection == PROTECTION_AS_BEFORE && before) {
        now->write_protected = before->write_protected;
        now->serial = before->serial;
        now->size = before->size;
    }
}

static void compare(struct call *call, struct sighting *now, struct place *place)
{
    const struct sighting *before = sighting_of(&call->before, now->path);

    if (before) {
        call->remembered = true;
        if (place->doubted)
            now->generation = MAX(now->generation, before->generation);
        set_mount_point(now, before->mount_point);
        if (!place->sets_split_edit)
            memcpy(now->split_edit, before->split_edit, sizeof now->split_edit);
        now->mounted |= before->mounted && call->purpose != PURPOSE_NOTE_COMPARED;
    }
    compare_protection(before, now, place);
    if (place->holds_member)
        find_mount_point(now);
    place->unmounted = place->is_absent && lacks_filesystem(now, place->in_label);
}

static void run_call(void *arg)
{
    struct call *call = arg;
    struct sightings *now = &call->now;

    seen_file_read(call->folder, call->array, &call->before);
    for (unsigned i = 0; i < now->count; i++)
        compare(call, &now->items[i], &call->places[i]);
    if (call->purpose != PURPOSE_RECALL &&
        (now->count != call->before.count ||
         memcmp(now->items, call->before.items, now->count * sizeof *now->items) != 0))
        seen_file_write(call->folder, call->array, now);
}

static void add_path(struct call *call, const struct array *array, const struct member *member,
                     const struct disk *disk)
{
    const struct entry *entry =
        array->label && member->index < array->columns ? entry_of(array, member) : NULL;
    struct sighting *sighting = &call->now.items[call->now.count];

    snprintf(sighting->path, sizeof sighting->path, "%s", disk->path);
    sighting->mounted =
        entry && array->label->recorded_rows &&
        (evidence_of(array, member)->mounted[0] ||
         (is_bare_data(array, member) && array->policy->foreign_writes[member->index].seen));
    if (entry && disk == member->disk && mirror_of(array, member))
        sighting->generation = array->label->generation;
    bool decided = entry && member->state == MEMBER_OK && !array->label->live &&
                   !array->view->suspended && !tally_of(array)->unknown[member->index];

    if (member == call->edited)
        memcpy(sighting->split_edit, evidence_of(array, member)->split_edit,
               sizeof sighting->split_edit);
    call->places[call->now.count++] = (struct place){
        .sets_split_edit = decided || member == call->edited,
        .column = member->index,
        .is_mirror = disk != member->disk && disk != member->metadev,
        .doubted = !entry || !member->active || mirror_is_doubted(array, member),
        .protection = evidence_of(array, member)->protection,
        .device = is_bare_data(array, member) && disk->open && disk->info.can.protect
                      ? disk->info.stamp
                      : (struct stamp){0},
        .holds_member = entry && disk->open && disk->info.can.keep_mtime &&
                        (member->state == MEMBER_OK || member->state == MEMBER_REBUILDING),
        .is_absent = !disk->open && !disk->dead,
        .in_label =
            entry && (!strcmp(disk == member->disk ? entry->path : entry->meta, disk->path) ||
                      !strcmp(entry->meta_copy.path, disk->path)),
    };
}

static void take_answers(struct array *array, const struct call *call)
{
    array->policy->remembered = call->remembered;
    FOR_EACH_PATH (array, member)
        member_note_filesystem(array, member, NULL, NULL);
    for (unsigned i = 0; i < call->now.count; i++) {
        const struct sighting *sighting = &call->now.items[i];
        const struct place *place = &call->places[i];
        const struct member *member = &array->members[place->column];
        const struct mirror *mirror = mirror_of(array, member);
        struct evidence *evidence = evidence_of(array, member);
        bool own_path = !strcmp(sighting->path, member->disk->path);

        if (place->is_mirror) {
            mirror_note_seen(array, member, place->unmounted, mirror->seen_newer);
            continue;
        }
        /* A power cut can leave the mirror one write of the labels behind. */
        if (mirror && array->label && own_path)
            mirror_note_seen(array, member, mirror->lacks_filesystem,
                             sighting->generation > array->label->generation + 1);
        evidence->seen_mounted = sighting->mounted;
        memcpy(evidence->split_edit, sighting->split_edit, sizeof evidence->split_edit);
        evidence->seen_protected = sighting_protects(sighting, &place->device);
        if (place->unmounted)
            member_note_filesystem(array, member, own_path ? "its" : "its meta file's",
                                   sighting->mount_point);
    }
}

/* Fills in `before`, if that is not NULL. */
static void consult_about(struct array *array, enum purpose purpose, const struct member *edited,
                          struct sightings *before)
{
    if (!array->env->seen_folder || loop_now(array->loop) < array->policy->seen_rests_until)
        return;

    struct call *call = NEW(struct call, 1);

    call->purpose = purpose;
    call->edited = edited;
    snprintf(call->folder, sizeof call->folder, "%s", array->env->seen_folder);
    memcpy(call->array, array->spec.name, sizeof call->array);
    FOR_EACH_PATH (array, member) {
        if (purpose == PURPOSE_FORGET)
            break;

        add_path(call, array, member, member->disk);
        if (member->metadev && member->metadev != member->disk)
            add_path(call, array, member, member->metadev);
        if (mirror_of(array, member))
            add_path(call, array, member, mirror_of(array, member)->disk);
    }

    int result = run_aside(array->loop, run_call, call, array->env->io.timeout);

    if (result == -ETIMEDOUT) {
        array->policy->seen_rests_until = loop_now(array->loop) + REST;
        return;
    }
    if (before)
        *before = call->before;
    else if (!result)
        take_answers(array, call);
    free(call);
}

static void consult(struct array *array, enum purpose purpose)
{
    consult_about(array, purpose, NULL, NULL);
}

void seen_note_split_edit(struct array *array, const struct member *member, const char *id)
{
    memset(evidence_of(array, member)->split_edit, 0,
           sizeof evidence_of(array, member)->split_edit);
    snprintf(evidence_of(array, member)->split_edit, sizeof evidence_of(array, member)->split_edit,
             "%s", id);
    consult_about(array, PURPOSE_NOTE, member, NULL);
}

/* Only the process that holds the array writes its file. */
void seen_update(struct array *array)
{
    consult(array, array->label && !array->view->locked_out ? PURPOSE_NOTE : PURPOSE_RECALL);
}

void seen_note_protection(struct array *array)
{
    consult(array, PURPOSE_NOTE);
}

void seen_note_compared(struct array *array)
{
    memset(array->policy->foreign_writes, 0, sizeof array->policy->foreign_writes);
    consult(array, PURPOSE_NOTE_COMPARED);
}

struct sightings *seen_recall_paths(struct array *array)
{
    struct sightings *before = NEW(struct sightings, 1);

    consult_about(array, PURPOSE_RECALL, NULL, before);
    return before;
}

void seen_forget(struct array *array)
{
    consult(array, PURPOSE_FORGET);
}
