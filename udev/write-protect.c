/*
 * Usage: write-protect [-c FILE] DEVICE | all | none
 * Gives the read-only flag to data members that the state folder lists as write-protected: to
 * DEVICE, whose links udev gives in DEVLINKS, or to all that are here. `none` takes it from them.
 */
#include "daemon/config.h"
#include "daemon/process.h"
#include "daemon/state_folder.h"
#include "device/file.h"
#include "runtime/log.h"
#include "store/seen_file.h"

#include <errno.h>

static bool is_linked(const char *path)
{
    char *links = must(strdup(getenv("DEVLINKS") ?: "")), *rest = links;
    bool found = false;

    for (const char *link; (link = strsep(&rest, " "));)
        found |= !strcmp(link, path);
    free(links);
    return found;
}

static bool is_listed(const struct config *config, const char *path)
{
    for (unsigned i = 0; i < config->array_count; i++)
        for (unsigned c = 0; c < config->arrays[i].spec.k; c++)
            if (layout_of(config->arrays[i].spec.layout)->bare_data &&
                !strcmp(config->arrays[i].spec.path[c], path))
                return true;
    return false;
}

/* After a reboot, a name such as /dev/sdb may be the system's disk, so it counts only with a serial
 * number. That alone will not do either, since a USB enclosure may give all its disks the same. */
static bool is_at_path(const struct sighting *sighting, const char *device)
{
    return is_linked(sighting->path) || (sighting->serial && !strcmp(device, sighting->path));
}

static int apply(const struct sighting *sighting, const char *device, enum request_kind kind)
{
    struct request request = {.kind = REQUEST_OPEN, .mode = OPEN_READ};
    struct file file;
    int result = 0;

    if (device && !is_at_path(sighting, device))
        return 0;
    file_init(&file, device ?: sighting->path);
    if (!file_perform(&file, &request) && request.info.can.protect &&
        sighting_protects(sighting, &request.info.stamp))
        result = file_perform(&file, &(struct request){.kind = kind});
    /* A busy one is being served, or is mounted read-write, which status tells of. */
    if (result == -EBUSY || result == -EROFS)
        result = 0;
    if (result)
        log_line(LOG_ERR, "cannot change the write protection of %s: %s", file.path,
                 strerror(-result));
    file_destroy(&file);
    return result;
}

int main(int argc, char **argv)
{
    static struct sightings seen;
    struct arguments arguments;
    struct config config;
    struct error error;
    char folder[PATH_MAX];
    bool failed = false;

    if (arguments_parse(&arguments, argc, argv, &error) || arguments.word_count != 1)
        return OUTCOME_USAGE;

    const char *word = arguments.words[0];
    bool lifts = !strcmp(word, "none"), everywhere = lifts || !strcmp(word, "all");

    /* A mistake in the file must not leave the disks open, so then all that was seen counts. */
    bool takes_all = config_load(&config, arguments.file, &error) || lifts;

    state_folder_for(&config, "seen", folder);
    for (unsigned n = 0; seen_file_read_nth(folder, n, &seen); n++)
        for (const struct sighting *each = seen.items; each < seen.items + seen.count; each++)
            if (each->write_protected && (takes_all || is_listed(&config, each->path)))
                failed |= apply(each, everywhere ? NULL : word,
                                lifts ? REQUEST_UNPROTECT : REQUEST_PROTECT) != 0;
    config_free(&config);
    return failed ? OUTCOME_FAILED : OUTCOME_OK;
}
