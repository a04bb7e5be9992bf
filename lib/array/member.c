#include "array/member.h"

#include "array/status.h"
#include "array/twin.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#define PROBES 4

void member_name(enum layout layout, unsigned k, unsigned columns, unsigned path, char *name,
                 size_t size)
{
    static const char *const words[][2] = {
        [LAYOUT_INPLACE] = {"data", "parity"}, [LAYOUT_STRIPED] = {"disk", "spare"}};
    unsigned second = layout == LAYOUT_STRIPED ? columns : k;

    snprintf(name, size, "%s%u", words[layout][path >= second],
             (path < second ? path : path - second) + 1);
}

/* In an inplace array a member keeps its name, wherever its label is found. */
void member_attach(const struct array *array, struct member *member, unsigned path)
{
    struct disk *meta = path >= array->first_home ? array->metas[path - array->first_home] : NULL;

    member->path = is_striped(array) ? path : member->column;
    member_name(array->spec.layout, array->k, array->columns, member->path, member->name,
                sizeof member->name);
    member->disk = array->disks[meta ? member->column : path];
    member->home = path < array->first_home ? NULL : meta ? meta : member->disk;
}

void members_swap(struct member *a, struct member *b)
{
    struct member held = *a;
    unsigned column = b->column;

    *a = *b;
    *b = held;
    a->column = held.column;
    b->column = column;
}

void member_leave_behind(struct array *array, const struct member *member, enum entry_state state)
{
    struct entry *entry = entry_of(array, member);

    if (entry->state == ENTRY_OK)
        entry->missed_after = array->label->retired;
    if (entry->state != ENTRY_FAILED)
        entry->state = state;
}

void member_set(struct member *member, enum member_state state, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(member->detail, sizeof member->detail, format, args);
    va_end(args);
    member->state = state;
}

void member_set_stale(struct member *member)
{
    member_set(member, MEMBER_STALE, "has missed writes to the array");
}

void member_set_rebuilding(struct member *member)
{
    member_set(member, MEMBER_REBUILDING, "its rebuild has not finished");
}

void member_set_unwritable(struct member *member, int error)
{
    member_set(member, MEMBER_FAILED, "cannot be opened for writing: %s", strerror(-error));
}

bool member_is_out(const struct member *member)
{
    return member->state != MEMBER_OK && !(member->state == MEMBER_FOREIGN && member->rewritten);
}

unsigned members_out(const struct array *array)
{
    unsigned count = 0;

    FOR_EACH_MEMBER (array, member)
        count += member_is_out(member);
    return count;
}

bool member_is_absent(const struct array *array, const struct member *member)
{
    return !member->readable || !(member->identified || member->rewritten) ||
           (member->state == MEMBER_REBUILDING && is_data(array, member) &&
            member->rebuilt_rows * array->label->block_size < member->extent);
}

bool only_half_built_are_absent(const struct array *array)
{
    FOR_EACH_MEMBER (array, member)
        if (member_is_absent(array, member) && member->state != MEMBER_REBUILDING)
            return false;
    return true;
}

unsigned members_absent(const struct array *array)
{
    unsigned count = 0;

    FOR_EACH_MEMBER (array, member)
        count += member_is_absent(array, member);
    return count;
}

void members_list(const struct array *array,
                  bool (*test)(const struct array *, const struct member *), char *names,
                  size_t size)
{
    names[0] = '\0';
    FOR_EACH_MEMBER (array, member)
        if (test(array, member))
            snprintf(names + strlen(names), size - strlen(names), "%s%s", names[0] ? ", " : "",
                     member->name);
}

uint64_t member_bytes(const struct array *array, const struct member *member, uint64_t row)
{
    uint64_t block = array->label->block_size;

    if (!is_data(array, member))
        return block;
    return MIN(block, member->extent - MIN(member->extent, row * block));
}

uint64_t member_offset(const struct array *array, const struct member *member, uint64_t row)
{
    return geometry_data_offset(array->label, member->column) + row * array->label->block_size;
}

bool member_missed_writes(const struct array *array, const struct member *member)
{
    return entry_of(array, member)->state == ENTRY_STALE ||
           entry_of(array, member)->flags & ENTRY_MISSED_WRITES;
}

bool member_takes_parity(const struct array *array, const struct member *member)
{
    return member->active && entry_of(array, member)->state == ENTRY_OK;
}

void member_note_paths(struct array *array, const struct member *member)
{
    struct entry *entry = entry_of(array, member);

    snprintf(entry->path, sizeof entry->path, "%s", member->disk->path);
    if (member->home && member->home != member->disk)
        snprintf(entry->meta, sizeof entry->meta, "%s", meta_path(array, member, false));
}

void member_note_leaving(struct array *array, const struct member *member)
{
    struct entry *entry = entry_of(array, member);

    /* With time for the writes that are on their way to it. */
    if (is_data(array, member) && (entry->state == ENTRY_OK || member->serving))
        entry->left_mtime = loop_wall(array->loop) + 2 * SECOND;
}

void member_note_absence(struct array *array, const struct member *member)
{
    struct entry *entry = entry_of(array, member);

    entry->left_mtime = entry->stamp.mtime;
    entry->inode = entry->stamp.inode;
    entry->birth = entry->stamp.birth;
}

void member_note_target(struct array *array, const struct member *member)
{
    entry_of(array, member)->left_mtime = 0;
    entry_of(array, member)->inode = member->disk->info.stamp.inode;
    entry_of(array, member)->birth = member->disk->info.stamp.birth;
}

/* A device keeps its serial number across a reboot, but not its device number. */
bool member_is_noted_target(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);
    const struct disk_info *info = &member->disk->info;

    return info->stamp.birth == entry->birth &&
           (info->stamp.inode == entry->inode || (!info->is_file && entry->birth));
}

bool same_disk(const struct disk_info *a, const struct disk_info *b)
{
    return a->is_file == b->is_file && a->filesystem == b->filesystem &&
           a->stamp.inode == b->stamp.inode;
}

bool member_is_copy(const struct array *array, const struct member *member)
{
    const struct disk_info *info = &member->disk->info;

    if (!is_data(array, member) || !info->is_file || !array->label->recorded_rows ||
        array->label->live)
        return false;

    const struct entry *entry = entry_of(array, member);

    return strcmp(entry->path, member->disk->path) != 0 &&
           (info->stamp.inode != entry->stamp.inode || info->stamp.birth != entry->stamp.birth);
}

bool member_is_edited_copy(const struct array *array, const struct member *member)
{
    const struct stamp *now = &member->disk->info.stamp;

    return member_is_copy(array, member) && (now->size != entry_of(array, member)->stamp.size ||
                                             now->mtime != entry_of(array, member)->stamp.mtime);
}

enum trust member_trust(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);
    const struct stamp *then = &entry->stamp;
    const struct stamp *now = &member->disk->info.stamp;

    if (!member->disk->info.is_file && entry->flags & ENTRY_RELEASED && now->birth == then->birth)
        return TRUST_CHANGED;
    if (!member->disk->info.is_file || array->label->live || member_is_copy(array, member))
        return TRUST_UNKNOWN;
    if (now->size != then->size)
        return TRUST_CHANGED;
    if (now->mtime != then->mtime)
        return entry->flags & ENTRY_MENDING ? TRUST_UNKNOWN : TRUST_CHANGED;
    return now->ctime == then->ctime && now->inode == then->inode ? TRUST_CLEAN : TRUST_UNKNOWN;
}

bool member_has_moved(const struct member *member)
{
    const struct stamp *now = &member->disk->info.stamp;

    return member->disk->info.is_file &&
           (disk_stat(member->disk) || now->size != member->stamp.size ||
            now->mtime != member->stamp.mtime || now->ctime != member->stamp.ctime);
}

/* Timestamps move in ticks: up to 10 ms as a rule, and up to 2 s where they are whole seconds. */
void member_settle(struct array *array, const struct member *member)
{
    int64_t tick = member->stamp.mtime % SECOND ? 20 * MILLISECOND : 2 * SECOND + 20 * MILLISECOND;
    int64_t age = loop_wall(array->loop) - member->stamp.ctime;

    if (member->disk->info.is_file && age < tick)
        loop_wait(array->loop, NULL, loop_now(array->loop) + MIN(tick - age, tick));
}

bool disk_answers(struct array *array, struct disk *disk)
{
    uint64_t last = round_down(MAX(disk->info.stamp.size, 1) - 1, PAGE_BYTES);
    void *page = arena_take_surely(array->env->metadata, PAGE_BYTES);
    int result = -EIO;

    for (unsigned i = 0; i < PROBES && result && !disk->dead; i++)
        result = disk_read(disk, page, round_down(last * i / (PROBES - 1), PAGE_BYTES), PAGE_BYTES);
    arena_give(array->env->metadata, page, PAGE_BYTES);
    return result == 0;
}

const char *dead_cause(const struct disk *disk)
{
    return disk->dead ? "does not answer within io_timeout" : "returns only errors";
}

void member_lose(struct array *array, struct member *member)
{
    if (!member->readable)
        return;
    member->readable = false;
    array->dropped = true;
    member_set(member, MEMBER_FAILED, "%s", dead_cause(member->disk));
    status_publish(array);
}
