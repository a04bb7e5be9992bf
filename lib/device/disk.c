/* The calls of disk.h, each as requests for the queue. */
#include "device/queue.h"

#include "runtime/util.h"

#include <assert.h>

#define RESERVE_STEP (256 * MIB)

static int perform(struct disk *disk, const struct pending *model)
{
    struct group group = {.io = disk->state->io};
    int result = 0;

    queue_add(&group, disk, model, &result);
    group_wait(&group);
    return result;
}

/* For a request that changes nothing, and so can be put to the stand-in instead. */
static int inquire(struct disk *disk, struct pending *model)
{
    const struct disk_state *state = disk->state;

    model->asked = disk;

    int result = perform(disk, model);

    return disk->state == state ? result : perform(disk, model);
}

static struct pending transfer(enum request_kind kind, const void *buffer, uint64_t offset,
                               uint64_t length)
{
    assert((uintptr_t)buffer % PAGE_BYTES == 0 && offset % PAGE_BYTES == 0);
    assert(kind == REQUEST_WRITE || length % PAGE_BYTES == 0);
    return (struct pending){.request = {.kind = kind,
                                        .buffer = length ? (void *)buffer : NULL,
                                        .offset = offset,
                                        .length = length}};
}

/* A mirror that has missed a write gets no more, so it never looks newer than it is. */
static void add_change(struct group *group, struct disk *disk, struct pending *model, bool mirrored,
                       int *result)
{
    struct disk *mirror = disk->mirror;

    model->mirrored = mirrored && mirror && !mirror->mirror_error;
    model->asked = model->mirrored ? disk : NULL;
    queue_add(group, disk, model, result);
    if (model->mirrored)
        queue_add(group, mirror, model, mirror->dead ? &mirror->mirror_error : result);
}

static int resize(struct disk *disk, struct pending *model)
{
    struct group group = {.io = disk->state->io};
    int result = 0;

    add_change(&group, disk, model, disk->mirror_end == UINT64_MAX, &result);
    group_wait(&group);
    return result;
}

void group_read(struct group *group, struct disk *disk, void *buffer, uint64_t offset,
                uint64_t length, int *result)
{
    struct pending model = transfer(REQUEST_READ, buffer, offset, length);

    model.bounced = length && has_stand_in(disk);
    model.asked = model.bounced ? disk : NULL;
    model.bytes_out = buffer;
    queue_add(group, disk, &model, result);
}

void group_write(struct group *group, struct disk *disk, const void *buffer, uint64_t offset,
                 uint64_t length, int *result)
{
    struct pending model = transfer(REQUEST_WRITE, buffer, offset, length);

    add_change(group, disk, &model, offset >= disk->mirror_start && offset < disk->mirror_end,
               result);
}

void group_flush(struct group *group, struct disk *disk, int *result)
{
    struct pending model = {.request.kind = REQUEST_FLUSH};

    add_change(group, disk, &model, true, result);
}

int disk_read(struct disk *disk, void *buffer, uint64_t offset, uint64_t length)
{
    struct group group = {.io = disk->state->io};
    int result = 0;

    group_read(&group, disk, buffer, offset, length, &result);
    group_wait(&group);
    return result;
}

int disk_write(struct disk *disk, const void *buffer, uint64_t offset, uint64_t length)
{
    struct group group = {.io = disk->state->io};
    int result = 0;

    group_write(&group, disk, buffer, offset, length, &result);
    group_wait(&group);
    return result;
}

int disk_flush(struct disk *disk)
{
    struct group group = {.io = disk->state->io};
    int result = 0;

    group_flush(&group, disk, &result);
    group_wait(&group);
    return result;
}

int disk_read_page(struct disk *disk, void *page, uint64_t offset)
{
    return perform(
        disk,
        &(struct pending){.request = {.kind = REQUEST_READ, .offset = offset, .length = PAGE_BYTES},
                          .bounced = true,
                          .bytes_out = page});
}

int disk_write_page(struct disk *disk, const void *page, uint64_t offset, bool unfenced)
{
    return perform(disk, &(struct pending){.request = {.kind = REQUEST_WRITE,
                                                       .unfenced = unfenced,
                                                       .buffer = (void *)page,
                                                       .offset = offset,
                                                       .length = PAGE_BYTES},
                                           .bounced = true});
}

int disk_look(struct disk *disk, struct disk_info *info)
{
    return inquire(disk, &(struct pending){.request.kind = REQUEST_LOOK, .info_out = info});
}

int disk_find_drive(struct disk *disk, uint64_t *drive)
{
    struct disk_info info = disk->info;
    struct pending model = {.request = {.kind = REQUEST_LOOK, .would_be = true}, .info_out = &info};
    int result = disk->open ? 0 : inquire(disk, &model);

    *drive = info.drive;
    return result;
}

int disk_open(struct disk *disk, enum open_mode mode)
{
    struct pending model = {.request = {.kind = REQUEST_OPEN, .mode = mode},
                            .info_out = &disk->info};

    if (mode == OPEN_WRITE && disk->owns_flag)
        model.request.mode = OPEN_WRITE_PROTECTED;
    disk_close(disk);
    return perform(disk, &model);
}

int disk_close(struct disk *disk)
{
    disk->leased = false;
    return disk->open ? perform(disk, &(struct pending){.request.kind = REQUEST_CLOSE}) : 0;
}

int disk_look_open(struct disk *disk, struct disk_info *info)
{
    return inquire(disk, &(struct pending){.request.kind = REQUEST_STAT, .info_out = info});
}

int disk_stat(struct disk *disk)
{
    return disk_look_open(disk, &disk->info);
}

int disk_drain(struct disk *disk)
{
    return inquire(disk, &(struct pending){.request.kind = REQUEST_STAT, .drains = true});
}

int disk_stat_writable(struct disk *disk)
{
    return inquire(disk,
                   &(struct pending){.request = {.kind = REQUEST_STAT, .check_writable = true},
                                     .info_out = &disk->info});
}

enum writers disk_find_writers(struct disk *disk)
{
    struct disk_info info = {0};
    struct pending model = {.request = {.kind = REQUEST_STAT, .find_writers = true},
                            .info_out = &info};

    return perform(disk, &model) || !info.can.keep_mtime ? WRITERS_UNKNOWN : info.writers;
}

struct file_room disk_find_room(struct disk *disk)
{
    struct disk_info info = {0};
    struct pending model = {.request = {.kind = REQUEST_STAT, .find_room = true},
                            .info_out = &info};

    return inquire(disk, &model) ? (struct file_room){0} : info.room;
}

static int probe_disk(struct disk *disk, struct disk_probe *probe, bool mounts_only)
{
    *probe = (struct disk_probe){0};
    return perform(disk,
                   &(struct pending){.request = {.kind = REQUEST_PROBE, .mounts_only = mounts_only},
                                     .findings_out = probe,
                                     .findings_bytes = sizeof *probe});
}

int disk_probe(struct disk *disk, struct disk_probe *probe)
{
    return probe_disk(disk, probe, false);
}

int disk_find_mount(struct disk *disk, struct disk_probe *probe)
{
    return probe_disk(disk, probe, true);
}

int disk_find_holes(struct disk *disk, uint64_t offset, unsigned blocks, struct disk_holes *holes)
{
    struct pending model = {
        .request = {.kind = REQUEST_HOLES,
                    .offset = offset,
                    .length = (uint64_t)blocks * holes->block_size},
        .findings_out = holes,
        .findings_bytes = sizeof *holes,
    };

    assert(blocks <= MAX_HOLE_BLOCKS);
    return perform(disk, &model);
}

int disk_reserve(struct disk *disk, uint64_t offset, uint64_t length)
{
    int result = 0;

    for (uint64_t done = 0; done < length && !result; done += RESERVE_STEP) {
        struct pending model = {.request = {.kind = REQUEST_RESERVE,
                                            .offset = offset + done,
                                            .length = MIN(length - done, RESERVE_STEP)}};

        result = resize(disk, &model);
    }
    return result;
}

int disk_truncate(struct disk *disk, uint64_t size)
{
    return disk_restamp(disk, size, 0);
}

int disk_restamp(struct disk *disk, uint64_t size, int64_t mtime)
{
    struct pending model = {
        .request = {.kind = REQUEST_TRUNCATE, .offset = size, .info.stamp.mtime = mtime}};

    return resize(disk, &model);
}

int disk_remove(struct disk *disk)
{
    return perform(disk, &(struct pending){.request.kind = REQUEST_REMOVE});
}

int disk_protect(struct disk *disk, bool on)
{
    int result =
        perform(disk, &(struct pending){.request.kind = on ? REQUEST_PROTECT : REQUEST_UNPROTECT});

    if (!result) {
        disk->protects = on && disk->writable;
        disk->info.read_only = on && !disk->writable;
    }
    return result;
}

int disk_extend(struct disk *disk, uint64_t size)
{
    return disk_extend_sparse(disk, size, size);
}

void disk_undo_extend(struct disk *disk, uint64_t size)
{
    /* First, or a fiber that looks meanwhile would find the file cut short. */
    disk->info.stamp.size = size;
    if (!disk_truncate(disk, size))
        disk_flush(disk);
    disk_stat(disk);
}

int disk_extend_sparse(struct disk *disk, uint64_t size, uint64_t tail)
{
    uint64_t old = disk->info.stamp.size, reserved = MIN(tail, size - old);
    int result = disk_reserve(disk, size - reserved, reserved);

    if (!result)
        result = disk_flush(disk);
    if (result)
        disk_truncate(disk, old);

    int stat_result = disk_stat(disk);

    return result ?: stat_result;
}
