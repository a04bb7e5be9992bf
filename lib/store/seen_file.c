/* The file is the sightings as they lie in memory, and then their checksum. */
#include "store/seen_file.h"

#include "runtime/folder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define OPEN_FLAGS (O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
#define NAME_BYTES 24

/* An array's name may hold a slash. */
static void name_file(const char *array, const char *suffix, char name[static NAME_BYTES])
{
    snprintf(name, NAME_BYTES, "%016" PRIx64 "%s", XXH3_64bits(array, strlen(array)), suffix);
}

static unsigned read_items(int fd, struct sightings *sightings)
{
    ssize_t length = read(fd, sightings->items, sizeof sightings->items);
    size_t count = length > 0 ? (size_t)length / sizeof *sightings->items : 0;
    size_t bytes = count * sizeof *sightings->items;
    uint64_t sum;

    if (pread(fd, &sum, sizeof sum, (off_t)bytes) != sizeof sum ||
        sum != XXH3_64bits(sightings->items, bytes))
        return 0;
    return (unsigned)count;
}

static void read_file(DIR *folder, const char *name, struct sightings *sightings)
{
    int fd = openat(dirfd(folder), name, O_RDONLY | OPEN_FLAGS);

    sightings->count = fd < 0 ? 0 : read_items(fd, sightings);
    if (fd >= 0)
        close(fd);
}

void seen_file_read(const char *folder, const char *array, struct sightings *sightings)
{
    char name[NAME_BYTES];
    DIR *opened;

    sightings->count = 0;
    if (folder_open(folder, &opened))
        return;
    name_file(array, "", name);
    read_file(opened, name, sightings);
    closedir(opened);
}

bool seen_file_read_nth(const char *folder, unsigned n, struct sightings *sightings)
{
    const struct dirent *entry;
    DIR *opened;

    if (folder_open(folder, &opened))
        return false;
    while ((entry = readdir(opened)) && (strchr(entry->d_name, '.') || n--))
        continue;

    bool found = entry;

    if (found)
        read_file(opened, entry->d_name, sightings);
    closedir(opened);
    return found;
}

static bool write_items(int folder, const char *name, const struct sightings *sightings)
{
    size_t bytes = sightings->count * sizeof *sightings->items;
    uint64_t sum = XXH3_64bits(sightings->items, bytes);
    int fd = openat(folder, name, O_WRONLY | O_CREAT | O_TRUNC | OPEN_FLAGS, 0600);

    if (fd < 0)
        return false;

    bool written = write(fd, sightings->items, bytes) == (ssize_t)bytes &&
                   write(fd, &sum, sizeof sum) == sizeof sum && !fsync(fd);

    close(fd);
    return written;
}

void seen_file_write(const char *folder, const char *array, const struct sightings *sightings)
{
    char name[NAME_BYTES], draft[NAME_BYTES];
    DIR *opened;

    if ((sightings->count && folder_make(folder)) || folder_open(folder, &opened))
        return;

    int fd = dirfd(opened);

    name_file(array, "", name);
    name_file(array, ".new", draft);
    if (!sightings->count)
        unlinkat(fd, name, 0);
    else if (!write_items(fd, draft, sightings) || renameat(fd, draft, fd, name))
        unlinkat(fd, draft, 0);
    fsync(fd);
    closedir(opened);
}

const struct sighting *sighting_of(const struct sightings *sightings, const char *path)
{
    for (unsigned i = 0; i < sightings->count; i++)
        if (strcmp(sightings->items[i].path, path) == 0)
            return &sightings->items[i];
    return NULL;
}

bool sighting_protects(const struct sighting *sighting, const struct stamp *device)
{
    return sighting->write_protected && sighting->size == device->size &&
           sighting->serial == device->birth;
}
