/*
 * For LD_PRELOAD: a kernel whose members can be watched and held up, by files in the folder
 * MEMBERS_FOLDER. Each transfer adds a line to `transfers`: r or w, and the member's file name.
 * Reads of the member named in `slow` take 100 ms. No flush ends while `hold` is there.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <libaio.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int open_in_folder(const char *name, int flags)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", getenv("MEMBERS_FOLDER"), name);
    return open(path, flags | O_CLOEXEC, 0600);
}

static void note(const char *kind, const char *member)
{
    int fd = open_in_folder("transfers", O_WRONLY | O_CREAT | O_APPEND);

    dprintf(fd, "%s %s\n", kind, member);
    close(fd);
}

static bool is_slow(const char *member)
{
    char named[NAME_MAX + 1] = "";
    int fd = open_in_folder("slow", O_RDONLY);
    bool slow = fd >= 0 && read(fd, named, NAME_MAX) > 0 && strcmp(named, member) == 0;

    if (fd >= 0)
        close(fd);
    return slow;
}

int io_submit(io_context_t ctx, long nr, struct iocb *ios[])
{
    __typeof__(io_submit) *real = dlsym(RTLD_NEXT, __func__);
    bool reads = ios[0]->aio_lio_opcode == IO_CMD_PREAD || ios[0]->aio_lio_opcode == IO_CMD_PREADV;
    char link[32], path[PATH_MAX] = "";

    (void)nr;
    snprintf(link, sizeof link, "/proc/self/fd/%d", ios[0]->aio_fildes);
    if (readlink(link, path, sizeof path - 1) > 0) {
        note(reads ? "r" : "w", basename(path));
        if (reads && is_slow(basename(path)))
            usleep(100000);
    }
    return real(ctx, 1, ios);
}

int fsync(int fd)
{
    __typeof__(fsync) *real = dlsym(RTLD_NEXT, __func__);

    for (int hold, told = 0; (hold = open_in_folder("hold", O_RDONLY)) >= 0; usleep(2000)) {
        close(hold);
        if (!told++)
            note("held", "flush");
    }
    return real(fd);
}
