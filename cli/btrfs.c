#include "cli/btrfs.h"

#include "runtime/util.h"

#include <endian.h>
#include <errno.h>
#include <linux/btrfs.h>
#include <linux/btrfs_tree.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define MAX_COPIES 2 /* of a chunk, on one device */

/* A run of logical addresses, and its places on the device. */
struct chunk {
    uint64_t logical, length, physical[MAX_COPIES];
    unsigned copies;
    bool only_data;
};

struct btrfs {
    dev_t device;
    uint64_t size;
    struct chunk *chunks; /* in logical order */
    size_t count;
    bool striped;
};

/* The items of one type, whose objects lie from `first` to `last`. Tree 0 is that of `fd`. */
struct search {
    int fd;
    uint64_t tree, first, last;
    uint32_t type;
    void (*visit)(void *arg, const struct btrfs_ioctl_search_header *key, const void *item);
    void *arg;
};

/* Returns 0 or -errno. */
static int search_tree(const struct search *search)
{
    struct btrfs_ioctl_search_args args = {.key = {.tree_id = search->tree,
                                                   .min_objectid = search->first,
                                                   .max_objectid = search->last,
                                                   .min_type = search->type,
                                                   .max_type = search->type,
                                                   .max_offset = UINT64_MAX,
                                                   .max_transid = UINT64_MAX}};

    do {
        args.key.nr_items = UINT32_MAX;
        if (ioctl(search->fd, BTRFS_IOC_TREE_SEARCH, &args))
            return -errno;
        for (size_t n = 0, at = 0; n < args.key.nr_items; n++) {
            struct btrfs_ioctl_search_header key;

            memcpy(&key, args.buf + at, sizeof key);
            if (key.type == search->type)
                search->visit(search->arg, &key, args.buf + at + sizeof key);
            at += sizeof key + key.len;
            args.key.min_objectid = key.objectid;
            args.key.min_offset = key.offset + 1;
            args.key.min_type = key.type + !args.key.min_offset;
        }
    } while (args.key.nr_items);
    return 0;
}

static void add_chunk(void *arg, const struct btrfs_ioctl_search_header *key, const void *item)
{
    struct btrfs *btrfs = arg;
    const struct btrfs_chunk *found = item;
    const struct btrfs_stripe *stripes =
        (const void *)((const char *)item + offsetof(struct btrfs_chunk, stripe));
    uint64_t type = le64toh(found->type);
    struct chunk chunk = {.logical = key->offset,
                          .length = le64toh(found->length),
                          .copies = type & BTRFS_BLOCK_GROUP_DUP ? MAX_COPIES : 1,
                          .only_data =
                              (type & BTRFS_BLOCK_GROUP_TYPE_MASK) == BTRFS_BLOCK_GROUP_DATA};

    btrfs->striped |= le16toh(found->num_stripes) != chunk.copies;
    for (unsigned n = 0; n < chunk.copies && !btrfs->striped; n++)
        chunk.physical[n] = le64toh(stripes[n].offset);
    btrfs->chunks = must(reallocarray(btrfs->chunks, btrfs->count + 1, sizeof chunk));
    btrfs->chunks[btrfs->count++] = chunk;
}

struct btrfs *btrfs_open(int folder)
{
    struct btrfs_ioctl_fs_info_args filesystem = {0};
    struct stat node;

    if (ioctl(folder, BTRFS_IOC_FS_INFO, &filesystem) || filesystem.num_devices != 1)
        return NULL;

    struct btrfs_ioctl_dev_info_args device = {.devid = filesystem.max_id};

    if (ioctl(folder, BTRFS_IOC_DEV_INFO, &device) || stat((const char *)device.path, &node))
        return NULL;

    struct btrfs *btrfs = NEW(struct btrfs, 1);

    btrfs->device = node.st_rdev;
    btrfs->size = device.total_bytes;
    if (!search_tree(&(struct search){
            folder, BTRFS_CHUNK_TREE_OBJECTID, BTRFS_FIRST_CHUNK_TREE_OBJECTID,
            BTRFS_FIRST_CHUNK_TREE_OBJECTID, BTRFS_CHUNK_ITEM_KEY, add_chunk, btrfs}) &&
        !btrfs->striped && btrfs->count)
        return btrfs;
    btrfs_close(btrfs);
    return NULL;
}

void btrfs_close(struct btrfs *btrfs)
{
    if (btrfs)
        free(btrfs->chunks);
    free(btrfs);
}

dev_t btrfs_device(const struct btrfs *btrfs)
{
    return btrfs->device;
}

static int holds_address(const void *address, const void *item)
{
    const struct chunk *chunk = item;
    uint64_t logical = *(const uint64_t *)address;

    return logical < chunk->logical ? -1 : logical - chunk->logical >= chunk->length;
}

/* No extent crosses the end of a chunk. A hole has the address 0, which is in none. */
static void claim_logical(struct owners *owners, enum owner owner, uint64_t logical,
                          uint64_t length, uint64_t bytes[static RANGE_STATES])
{
    const struct btrfs *btrfs = owners->btrfs;
    const struct chunk *chunk =
        bsearch(&logical, btrfs->chunks, btrfs->count, sizeof *chunk, holds_address);

    for (unsigned n = 0; chunk && n < chunk->copies; n++)
        owners_claim(owners, owner, chunk->physical[n] + logical - chunk->logical, length, bytes);
}

struct claimant {
    struct owners *owners;
    uint64_t *bytes;
    uint64_t free_from; /* in a search of a chunk: where the last extent ended */
};

/* A small file lies in the metadata. Any part of a compressed extent needs all of it. */
static void claim_extent(void *arg, const struct btrfs_ioctl_search_header *key, const void *item)
{
    const struct claimant *claimant = arg;
    const struct btrfs_file_extent_item *extent = item;

    if (key->len < sizeof *extent || extent->type != BTRFS_FILE_EXTENT_REG || !extent->disk_bytenr)
        return;
    claim_logical(
        claimant->owners, OWNER_FILE,
        le64toh(extent->disk_bytenr) + (extent->compression ? 0 : le64toh(extent->offset)),
        le64toh(extent->compression ? extent->disk_num_bytes : extent->num_bytes), claimant->bytes);
}

int btrfs_claim_file(struct owners *owners, int fd, uint64_t inode,
                     uint64_t bytes[static RANGE_STATES])
{
    return search_tree(&(struct search){fd, 0, inode, inode, BTRFS_EXTENT_DATA_KEY, claim_extent,
                                        &(struct claimant){owners, bytes, 0}});
}

static void free_up_to(struct claimant *claimant, uint64_t end)
{
    if (claimant->free_from < end)
        claim_logical(claimant->owners, OWNER_FREE, claimant->free_from, end - claimant->free_from,
                      claimant->bytes);
}

static void pass_extent(void *arg, const struct btrfs_ioctl_search_header *key, const void *item)
{
    struct claimant *claimant = arg;

    (void)item;
    free_up_to(claimant, key->objectid);
    claimant->free_from = key->objectid + key->offset;
}

/* Free space is what lies between the extents of a data chunk. */
static void claim_chunk(struct owners *owners, int folder, const struct chunk *chunk)
{
    uint64_t bytes[RANGE_STATES] = {0}, end = chunk->logical + chunk->length;
    struct claimant claimant = {owners, bytes, chunk->logical};

    claim_logical(owners, chunk->only_data ? OWNER_UNKNOWN : OWNER_METADATA, chunk->logical,
                  chunk->length, bytes);
    if (chunk->only_data && (bytes[RANGE_LOST] || bytes[RANGE_UNDECIDED]) &&
        !search_tree(&(struct search){folder, BTRFS_EXTENT_TREE_OBJECTID, chunk->logical, end - 1,
                                      BTRFS_EXTENT_ITEM_KEY, pass_extent, &claimant}))
        free_up_to(&claimant, end);
}

void btrfs_claim_space(struct owners *owners, int folder)
{
    static const uint64_t superblocks[] = {64 * KIB, 64 * MIB, 256 * GIB};
    const struct btrfs *btrfs = owners->btrfs;
    uint64_t bytes[RANGE_STATES] = {0}, free_from = 0;
    struct spans used = {0};

    for (size_t n = 0; n < sizeof superblocks / sizeof *superblocks; n++)
        owners_claim(owners, OWNER_METADATA, superblocks[n], PAGE_BYTES, bytes);
    for (const struct chunk *chunk = btrfs->chunks; chunk < btrfs->chunks + btrfs->count; chunk++) {
        claim_chunk(owners, folder, chunk);
        for (unsigned n = 0; n < chunk->copies; n++)
            spans_add(&used, chunk->physical[n], chunk->physical[n] + chunk->length);
    }
    spans_add(&used, btrfs->size, btrfs->size + 1);
    spans_settle(&used);
    for (size_t n = 0; n < used.count; free_from = used.items[n++].end)
        owners_claim(owners, OWNER_FREE, free_from, used.items[n].start - free_from, bytes);
    spans_clear(&used);
}
