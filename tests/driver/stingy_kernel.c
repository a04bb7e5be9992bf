/*
 * For LD_PRELOAD: a kernel that has no vmsplice(), and so little memory that it refuses three in
 * four submissions of I/O.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libaio.h>
#include <stdatomic.h>

ssize_t vmsplice(int fdout, const struct iovec *iov, size_t count, unsigned flags)
{
    (void)fdout, (void)iov, (void)count, (void)flags;
    errno = ENOSYS;
    return -1;
}

int io_submit(io_context_t ctx, long nr, struct iocb *ios[])
{
    static atomic_uint calls;
    __typeof__(io_submit) *real = dlsym(RTLD_NEXT, __func__);

    return ++calls % 4 ? -ENOMEM : real(ctx, nr, ios);
}
