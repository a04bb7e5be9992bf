/* Usage: claim-member [-c FILE] DEVICE, with the links that udev has chosen in DEVLINKS.
 * Succeeds if nothing may use what DEVICE seems to hold, and prints the links that it may keep. */
#include "daemon/config.h"
#include "daemon/process.h"
#include "format/label.h"
#include "layout/label_decode.h"

#include <fcntl.h>
#include <unistd.h>

/* The second copy does not count: a disk that is formatted anew may well keep that. */
static bool has_label(const char *device)
{
    static uint8_t area[LABEL_AREA_BYTES];
    struct label *label = NULL;
    enum label_verdict verdict = LABEL_NONE;
    int fd = open(device, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return false;
    if (pread(fd, area, PAGE_BYTES, 0) == PAGE_BYTES) {
        ssize_t got = pread(fd, area, label_span(area), 0);

        if (got >= (ssize_t)PAGE_BYTES)
            verdict = label_decode(area, (size_t)got, &label);
    }
    free(label);
    close(fd);
    return verdict == LABEL_VALID || verdict == LABEL_TOO_NEW;
}

/* Parity with a meta file has no label, and nor has an exported data member, whose filesystem must
 * be found on its export instead. */
static bool is_listed(const struct config *config, const char *link)
{
    for (unsigned i = 0; i < config->array_count; i++) {
        const struct array_spec *spec = &config->arrays[i].spec;

        for (unsigned c = 0; layout_of(spec->layout)->bare_data && c < spec->k + spec->m; c++)
            if ((c < spec->k ? spec->export : spec->meta[c - spec->k] != NULL) &&
                !strcmp(spec->path[c], link))
                return true;
    }
    return false;
}

int main(int argc, char **argv)
{
    struct arguments arguments;
    struct config config;
    struct error error;

    if (arguments_parse(&arguments, argc, argv, &error) || arguments.word_count != 1)
        return OUTCOME_USAGE;

    bool readable = !config_load(&config, arguments.file, &error);
    bool ours = has_label(arguments.words[0]);
    char *links = must(strdup(getenv("DEVLINKS") ?: "")), *rest = links;

    /* Only links are compared. After a reboot, a name such as /dev/sdb may be the system's disk. */
    fputs("GPURAID_LINKS=", stdout);
    for (const char *link; (link = strsep(&rest, " "));) {
        if (!starts_with(link, "/dev/") || link_comes_from_contents(link))
            continue;
        printf("%s ", link + strlen("/dev/"));
        ours |= readable && is_listed(&config, link);
    }
    putchar('\n');
    free(links);
    config_free(&config);
    return ours ? OUTCOME_OK : OUTCOME_FAILED;
}
