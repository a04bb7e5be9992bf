/*
 * The interface of a device driver: all the I/O that an array does on a member. aio.c implements it
 * for files and block devices, remote.c for NBD exports, and the tests for simulated disks. Every
 * call that could hang is a request, opening included. Callers use disk.h, which adds timeouts.
 *
 * A new kind of device is one more `struct driver`, with a `takes` for its paths, in the list that
 * `struct io` holds. Its answer to an open gives its capabilities and its identity, and the code
 * above goes by those: it never asks which driver a disk has.
 */
#pragma once

#include "runtime/loop.h"

#include <stddef.h>
#include <string.h>

/* What tells whether a file is the same one, and whether it has been written to. */
struct stamp {
    uint64_t size;
    int64_t mtime, ctime; /* nanoseconds since 1970; 0 for a block device */
    uint64_t inode;       /* of a block device, its device number */
    uint64_t birth; /* a file's creation time, or a hash of a device's serial number; 0: unknown */
};

/* Whether anyone else has a file open for writing, or mapped through such a descriptor. */
enum writers {
    WRITERS_NONE,
    WRITERS_SOME,
    WRITERS_UNKNOWN,
};

/* What the kernel has counted for the whole disk that a block device is on. All zeros: unknown. */
struct traffic {
    uint64_t sequence; /* differs for each disk that has had the device's number; never 0 */
    uint64_t written;  /* or discarded, in bytes, by anyone */
};

/* What a device offers beyond reads, writes and flushes. */
struct capabilities {
    bool resize;       /* it can grow, shrink and be removed, and says where its holes are */
    bool keep_mtime;   /* anyone's write shows in its stamp, and other writers can be looked for */
    bool protect;      /* it is a block device of this kernel's, with a read-only flag */
    bool count_writes; /* `traffic` counts anyone's writes */
    bool renumber;     /* `stamp.inode` may change at a boot, so only `stamp.birth` names it */
};

#define FILE_CAPABILITIES ((struct capabilities){.resize = true, .keep_mtime = true})
#define BLOCK_DEVICE_CAPABILITIES                                                                  \
    ((struct capabilities){.protect = true, .count_writes = true, .renumber = true})

/* Of a file. Both are 0 on a filesystem that does not tell its size. */
struct file_room {
    uint64_t holes, free; /* bytes: not yet allocated to it, and left in its filesystem */
};

struct disk_info {
    struct stamp stamp;
    struct traffic traffic;
    struct capabilities can;
    bool read_only;       /* a block device that has the kernel's flag */
    bool sparse;          /* a file with less allocated than its size */
    uint64_t filesystem;  /* with stamp.inode, names it during this boot; 0 for a block device */
    uint64_t drive;       /* equal for members on the same physical device, as far as is known */
    uint64_t whole;       /* of a partition, its disk's device number; of another device, its own */
    enum writers writers; /* only in the answer to a request with `find_writers` */
    struct file_room room; /* likewise, with `find_room` */
};

struct disk_probe {
    char signature[64]; /* what libblkid sees, such as "ext4"; or empty */
    bool under_loop;    /* a file that a writable loop device is attached to */
    /* A mount that may write to it, or to anything stacked on it, in the words that follow "is
     * mounted"; or empty. */
    char mounted[256];
};

#define MAX_HOLE_BLOCKS 32768

struct disk_holes {
    uint32_t block_size;
    uint8_t bits[MAX_HOLE_BLOCKS / 8]; /* set for a block that is all hole, or past the end */
};

/* An open's error when this process may not lift the flag. No open() gives it by itself. */
#define EPROTECTED EKEYREJECTED
/* An open's error for a server that has no flush, and a write's after disk_fence()'s deadline. */
#define ECANNOTFLUSH ENOTRECOVERABLE
#define EFENCED EKEYEXPIRED

enum open_mode {
    OPEN_READ,            /* takes no lock */
    OPEN_WRITE,           /* flock() or O_EXCL, and QEMU's locks: -EBUSY if another holds it */
    OPEN_WRITE_PROTECTED, /* as OPEN_WRITE, and clears a device's read-only flag until the close */
    OPEN_CREATE, /* as OPEN_WRITE, of a new file with a durable name: -EEXIST if there is one */
};

enum request_kind {
    REQUEST_LOOK,     /* `info` of what is at the path now, whether or not the handle is open */
    REQUEST_OPEN,     /* by `mode`; gives `info`. See disk_open_failure() for its own errors */
    REQUEST_STAT,     /* `info` of what is open */
    REQUEST_PROBE,    /* `probe` of what is open */
    REQUEST_READ,     /* all of `length`; past the end it gives zeros */
    REQUEST_WRITE,    /* all of `length`, which only here may be unaligned */
    REQUEST_FLUSH,    /* makes completed writes, and the size, durable */
    REQUEST_RESERVE,  /* allocates `offset` and `length` of a file, which grows to hold them */
    REQUEST_TRUNCATE, /* sets a file's size to `offset`, and its mtime if `info` has one */
    REQUEST_REMOVE,   /* unlinks the open file, if it is still the one at the path */
    REQUEST_CLOSE,    /* gives up the lock; the handle may be opened again */
    REQUEST_PROTECT,  /* sets a device's read-only flag; if it is open for writing, at the close */
    REQUEST_UNPROTECT,
    REQUEST_HOLES, /* sets the bits of `holes`, for the blocks in `offset` and `length` of a file */
};

/* The driver owns it, and its buffer, from submit() until `done` runs. */
struct request {
    enum request_kind kind;
    enum open_mode mode;
    bool would_be;       /* with REQUEST_LOOK: only the `drive` that a new file there would be on */
    bool find_writers;   /* with REQUEST_STAT */
    bool find_room;      /* with REQUEST_STAT */
    bool mounts_only;    /* with REQUEST_PROBE: no signature, so nothing is read */
    bool check_writable; /* with REQUEST_STAT: -EROFS if a writable one has become read-only */
    bool unfenced;       /* with REQUEST_WRITE: it is made whatever the fence says */
    void *buffer;        /* page-aligned */
    uint64_t offset;     /* page-aligned for reads and writes */
    uint64_t length;
    struct disk_info info;
    union {
        void *findings;
        struct disk_probe *probe;
        struct disk_holes *holes;
    };
    int result; /* 0 or -errno */
    struct completion done;
    uint64_t driver_room[20]; /* for its own state, so that it need not allocate */
};

/* A path, which may be open. Each driver defines it as it needs. */
struct handle;

/* Loop thread only; none of these blocks. Requests in flight together finish in any order. */
struct driver {
    bool (*takes)(const char *path); /* NULL: every path */
    struct handle *(*handle_new)(struct driver *driver, const char *path);
    void (*submit)(struct driver *driver, struct handle *handle, struct request *request);
    /* Ends the requests that have not started with -ECANCELED. */
    void (*cancel)(struct driver *driver, struct handle *handle);
    /* Only with no request in flight. Closes it, in the background, if it is open. */
    void (*handle_free)(struct driver *driver, struct handle *handle);
    /* False if a hung request could still post to the loop. The caller must then free neither the
     * loop nor any buffer, and should end the process. */
    bool (*free)(struct driver *driver);
    /* NULL unless writes can wait long in the driver. See disk_fence(). */
    void (*fence)(struct handle *handle, int64_t deadline, int64_t patience);
    /* NULL if it takes none. On a shard's thread: a read, a write or a flush of an open handle. */
    void (*submit_from_shard)(struct driver *driver, struct handle *handle,
                              struct request *request);
};

/* The driver of files and block devices. NULL, with errno, if the kernel gives no AIO context. */
struct driver *aio_driver_new(struct loop *loop);
/* The driver of the paths for which path_is_remote(). */
struct driver *remote_driver_new(struct loop *loop);

/* The driver of the empty path. */
struct driver *null_driver_new(struct loop *loop);

/* Whether it is an NBD URI, such as nbd://host/export or nbds+unix:///?socket=name. */
static inline bool path_is_remote(const char *path)
{
    return !strncmp(path, "nbd", 3) && !strncmp(path + strcspn(path, ":/"), "://", 3);
}
