#include "tests/rig/medium.h"

#include "runtime/util.h"

/* An unflushed write, or with no `length` a resize to `offset`. */
struct change {
    uint64_t number, offset, length;
    int64_t time;
    STAILQ_ENTRY(change) link;
    uint8_t bytes[];
};

static uint8_t *page_at(const struct image *image, uint64_t offset)
{
    return offset / PAGE_BYTES < image->page_count ? image->pages[offset / PAGE_BYTES] : NULL;
}

static uint8_t *make_page(struct image *image, uint64_t offset)
{
    size_t index = offset / PAGE_BYTES;

    if (index >= image->page_count) {
        size_t count = index + index / 8 + 32;

        image->pages = must(reallocarray(image->pages, count, sizeof(uint8_t *)));
        memset(image->pages + image->page_count, 0,
               (count - image->page_count) * sizeof(uint8_t *));
        image->page_count = count;
    }
    if (!image->pages[index])
        image->pages[index] = NEW(uint8_t, PAGE_BYTES);
    return image->pages[index];
}

/* Not inlined: told that a copy is at most a page, GCC makes it slowly by itself. */
__attribute__((noinline)) static uint64_t within_page(uint64_t offset, uint64_t length)
{
    return MIN(length, PAGE_BYTES - offset % PAGE_BYTES);
}

static bool all_zero(const uint8_t *bytes, size_t length)
{
    return !bytes[0] && memcmp(bytes, bytes + 1, length - 1) == 0;
}

static void image_write(struct image *image, const uint8_t *bytes, uint64_t offset, uint64_t length)
{
    image->size = MAX(image->size, offset + length);
    for (uint64_t step; length; bytes += step, offset += step, length -= step) {
        step = within_page(offset, length);
        if (page_at(image, offset) || !all_zero(bytes, step))
            memcpy(make_page(image, offset) + offset % PAGE_BYTES, bytes, step);
    }
}

static void image_resize(struct image *image, uint64_t size)
{
    uint8_t *last = page_at(image, size);

    image->size = size;
    if (last)
        memset(last + size % PAGE_BYTES, 0, PAGE_BYTES - size % PAGE_BYTES);
    for (size_t i = divide_up(size, PAGE_BYTES); i < image->page_count; i++) {
        free(image->pages[i]);
        image->pages[i] = NULL;
    }
}

static void copy_pages(struct image *image, const struct image *from, uint64_t start, uint64_t end)
{
    for (uint64_t at = round_down(start, PAGE_BYTES); at < end; at += PAGE_BYTES) {
        if (page_at(from, at)) {
            memcpy(make_page(image, at), page_at(from, at), PAGE_BYTES);
        } else if (page_at(image, at)) {
            free(page_at(image, at));
            image->pages[at / PAGE_BYTES] = NULL;
        }
    }
}

static uint64_t pages_end(const struct image *one, const struct image *other)
{
    return (uint64_t)MAX(one->page_count, other->page_count) * PAGE_BYTES;
}

static void image_copy(struct image *image, const struct image *from)
{
    image->size = from->size;
    copy_pages(image, from, 0, pages_end(image, from));
}

static void image_apply(struct image *image, const struct change *change)
{
    if (change->length)
        image_write(image, change->bytes, change->offset, change->length);
    else
        image_resize(image, change->offset);
}

static void set_times(const struct medium *medium, struct stamp *stamp, int64_t time)
{
    if (medium->info.can.resize)
        stamp->mtime = stamp->ctime = time;
}

struct medium *medium_new(struct sim *sim, bool is_file, uint64_t size, uint64_t inode)
{
    struct medium *medium = NEW(struct medium, 1);
    int64_t now = loop_wall(sim->loop);

    medium->sim = sim;
    medium->info = (struct disk_info){
        .sparse = is_file,
        .stamp = {.size = size, .inode = inode, .birth = (uint64_t)now + inode},
        .can = is_file ? FILE_CAPABILITIES : BLOCK_DEVICE_CAPABILITIES,
        .filesystem = is_file,
        .drive = inode,
    };
    set_times(medium, &medium->info.stamp, now);
    medium->durable_stamp = medium->info.stamp;
    medium->current.size = medium->durable.size = size;
    medium->capacity = is_file ? UINT64_MAX : size;
    STAILQ_INIT(&medium->unflushed);
    return medium;
}

void medium_free(struct medium *medium)
{
    medium_flush(medium, medium->changes);
    image_resize(&medium->current, 0);
    image_resize(&medium->durable, 0);
    free(medium->current.pages);
    free(medium->durable.pages);
    free(medium->unreadable);
    free(medium);
}

void medium_read(const struct medium *medium, void *buffer, uint64_t offset, uint64_t length)
{
    uint8_t *out = buffer;

    for (uint64_t step; length; out += step, offset += step, length -= step) {
        const uint8_t *page = page_at(&medium->current, offset);

        step = within_page(offset, length);
        if (page)
            memcpy(out, page + offset % PAGE_BYTES, step);
        else
            memset(out, 0, step);
    }
}

static void heal(struct medium *medium, uint64_t offset, uint64_t length)
{
    for (unsigned i = medium->unreadable_count; i--;)
        if (medium->unreadable[i] - offset < length)
            medium->unreadable[i] = medium->unreadable[--medium->unreadable_count];
}

static void add_change(struct medium *medium, const void *buffer, uint64_t offset, uint64_t length)
{
    struct change *change = must(malloc(sizeof *change + length));

    *change = (struct change){.number = ++medium->changes,
                              .offset = offset,
                              .length = length,
                              .time = loop_wall(medium->sim->loop)};
    if (length)
        memcpy(change->bytes, buffer, length);
    STAILQ_INSERT_TAIL(&medium->unflushed, change, link);
    image_apply(&medium->current, change);
    heal(medium, offset, length ? length : UINT64_MAX - offset);
    medium->info.stamp.size = medium->current.size;
    set_times(medium, &medium->info.stamp, change->time);
}

void medium_write(struct medium *medium, const void *buffer, uint64_t offset, uint64_t length)
{
    if (length)
        add_change(medium, buffer, offset, length);
}

void medium_resize(struct medium *medium, uint64_t size)
{
    add_change(medium, NULL, size, 0);
}

void medium_flush(struct medium *medium, uint64_t changes)
{
    struct change *change;

    while ((change = STAILQ_FIRST(&medium->unflushed)) && change->number <= changes) {
        STAILQ_REMOVE_HEAD(&medium->unflushed, link);
        image_apply(&medium->durable, change);
        set_times(medium, &medium->durable_stamp, change->time);
        free(change);
    }
}

static void tear(struct medium *medium, const struct change *change)
{
    for (uint64_t at = 0; at < change->length; at += SECTOR_BYTES)
        if (sim_one_in(medium->sim, 2))
            image_write(&medium->durable, change->bytes + at, change->offset + at,
                        MIN(change->length - at, SECTOR_BYTES));
}

static struct change *take_any(struct medium *medium, unsigned count)
{
    struct change *change = STAILQ_FIRST(&medium->unflushed);

    for (uint64_t skip = sim_below(medium->sim, count); skip; skip--)
        change = STAILQ_NEXT(change, link);
    STAILQ_REMOVE(&medium->unflushed, change, change, link);
    return change;
}

unsigned medium_cut(struct medium *medium)
{
    enum {
        DROP,
        KEEP,
        TEAR,
        MIXED
    };
    struct change *change;
    unsigned count = 0;

    STAILQ_FOREACH (change, &medium->unflushed, link)
        count++;
    if (!count)
        return 0;

    /* One disk keeping all while the next keeps nothing would be rare if each write drew a lot. */
    uint64_t habit = sim_below(medium->sim, MIXED + 3);

    for (unsigned left = count; left; left--) {
        uint64_t fate = habit >= MIXED ? sim_below(medium->sim, MIXED) : habit;

        change = take_any(medium, left);
        if (fate == KEEP)
            image_apply(&medium->durable, change);
        else if (fate == TEAR)
            tear(medium, change);
        /* A file's times reach the disk apart from its bytes. */
        if (sim_one_in(medium->sim, 2))
            set_times(medium, &medium->durable_stamp, change->time);
        /* The two images differ only where something was unflushed. */
        copy_pages(&medium->current, &medium->durable, change->offset,
                   change->length ? change->offset + change->length
                                  : pages_end(&medium->current, &medium->durable));
        free(change);
    }
    medium->current.size = medium->durable.size;
    medium->info.stamp = medium->durable_stamp;
    medium->info.stamp.size = medium->current.size;
    return count;
}

void medium_edit(struct medium *medium, const void *buffer, uint64_t offset, uint64_t length)
{
    add_change(medium, buffer, offset, buffer ? length : 0);
    medium_flush(medium, medium->changes);
}

void medium_copy(struct medium *medium, const struct medium *from)
{
    medium_flush(medium, medium->changes);
    image_copy(&medium->current, &from->current);
    image_copy(&medium->durable, &from->current);
    medium->unreadable_count = 0;
    set_times(medium, &medium->info.stamp, loop_wall(medium->sim->loop));
    medium->info.stamp.size = from->current.size;
    medium->info.stamp.mtime = from->info.stamp.mtime;
    medium->durable_stamp = medium->info.stamp;
}

void medium_rot(struct medium *medium, uint64_t offset)
{
    uint8_t byte;

    medium_flush(medium, medium->changes);
    medium_read(medium, &byte, offset, 1);
    byte ^= 1 + sim_below(medium->sim, 255);
    image_write(&medium->current, &byte, offset, 1);
    image_write(&medium->durable, &byte, offset, 1);
}

void medium_spoil_sector(struct medium *medium, uint64_t offset)
{
    medium->unreadable =
        must(reallocarray(medium->unreadable, medium->unreadable_count + 1, sizeof(uint64_t)));
    medium->unreadable[medium->unreadable_count++] = round_down(offset, SECTOR_BYTES);
}

bool medium_readable(const struct medium *medium, uint64_t offset, uint64_t length)
{
    for (unsigned i = 0; i < medium->unreadable_count; i++)
        if (medium->unreadable[i] - offset < length)
            return false;
    return true;
}

bool medium_written(const struct medium *medium, uint64_t offset)
{
    return page_at(&medium->current, offset);
}
