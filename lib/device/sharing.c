#include "device/sharing.h"

#include "runtime/util.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/vfs.h>

/* NFS and SMB refuse a lease unless their server has delegated the file, so there a refusal does
 * not show that anyone has it open. */
static bool server_grants_leases(int fd)
{
    struct statfs status;

    if (fstatfs(fd, &status) < 0)
        return true;

    uint32_t type = (uint32_t)status.f_type;

    return type == NFS_SUPER_MAGIC || type == CIFS_SUPER_MAGIC || type == SMB2_SUPER_MAGIC;
}

/*
 * The kernel grants a read lease only on a file that nobody has open for writing, and a mapping or
 * a write in flight keeps its file open. A descriptor that is itself writable can have only a write
 * lease, which readers prevent too, so its refusal proves nothing.
 *
 * Whoever opens the file while the lease is held causes a signal here. That would be SIGIO, which
 * ends a process, so it is changed to SIGURG, which is ignored. Giving up a lease changes it back.
 */
enum writers sharing_find_writers(int fd)
{
    bool writable = (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;

    if (fcntl(fd, F_SETSIG, SIGURG) < 0)
        return WRITERS_UNKNOWN;
    if (fcntl(fd, F_SETLEASE, writable ? F_WRLCK : F_RDLCK) == 0) {
        fcntl(fd, F_SETLEASE, F_UNLCK);
        return WRITERS_NONE;
    }
    return errno == EAGAIN && !writable && !server_grants_leases(fd) ? WRITERS_SOME
                                                                     : WRITERS_UNKNOWN;
}

/*
 * QEMU locks an image with read locks on single bytes, owned by the open file. A byte from 100 on
 * says "I do this", and the byte 100 further on says "nobody else may". Each side takes its own
 * bytes before it looks for the other's, so of two that race at least one gives way.
 */
#define QEMU_WRITES 101
#define QEMU_RESIZES 103
#define QEMU_FORBIDS 100

/* Takes a read lock on byte `taken`, and gives -EBUSY if anyone else has a lock on `watched`. */
static int claim_byte(int fd, off_t taken, off_t watched)
{
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = taken, .l_len = 1};

    if (fcntl(fd, F_OFD_SETLK, &lock) < 0)
        return errno == EAGAIN || errno == EACCES ? -EBUSY : -errno;
    lock.l_type = F_WRLCK;
    lock.l_start = watched;
    if (fcntl(fd, F_OFD_GETLK, &lock) < 0)
        return -errno;
    return lock.l_type == F_UNLCK ? 0 : -EBUSY;
}

int sharing_lock_part(int fd)
{
    return claim_byte(fd, QEMU_WRITES + QEMU_FORBIDS, QEMU_WRITES);
}

int sharing_lock_image(int fd)
{
    static const off_t bytes[] = {QEMU_WRITES, QEMU_RESIZES, QEMU_WRITES + QEMU_FORBIDS,
                                  QEMU_RESIZES + QEMU_FORBIDS};
    int result = 0;

    for (size_t i = 0; !result && i < COUNT_OF(bytes); i++)
        result = claim_byte(fd, bytes[i], bytes[i]);
    return result;
}
