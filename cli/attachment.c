#include "cli/attachment.h"

#include "runtime/util.h"

#include <ctype.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#define RECORDS "/run/gpuraid/devices" /* systemd/attach.c writes them */
#define RECORD_KEY "GPURAID_EXPORT="
#define URI_START "nbd+unix:///"

static char *recorded_export(dev_t device)
{
    char path[PATH_MAX], line[PATH_MAX];

    snprintf(line, sizeof line, "/sys/dev/block/%u:%u", major(device), minor(device));
    if (!realpath(line, path))
        return NULL;
    snprintf(line, sizeof line, RECORDS "/%.32s", basename(path));

    FILE *record = fopen(line, "re");
    bool found = record && fgets(line, sizeof line, record) && starts_with(line, RECORD_KEY);
    const char *name = line + strlen(RECORD_KEY);

    if (record)
        fclose(record);
    return found ? must(strndup(name, strcspn(name, "\n"))) : NULL;
}

static char *export_in_uri(const char *uri)
{
    char *name = NEW(char, strlen(uri)), *out = name;

    for (const char *in = uri + strlen(URI_START); *in && *in != '?'; in++) {
        if (*in == '%' && isxdigit((unsigned char)in[1]) && isxdigit((unsigned char)in[2])) {
            *out++ = (char)strtoul((char[]){in[1], in[2], '\0'}, NULL, 16);
            in += 2;
        } else {
            *out++ = *in;
        }
    }
    return name;
}

/* nbdfuse takes the file or its folder, and both are on a filesystem of their own. */
static bool leads_to(const char *process, const char *word, struct node file)
{
    char path[PATH_MAX];
    struct stat status;

    if (*word == '/')
        snprintf(path, sizeof path, "%s", word);
    else
        snprintf(path, sizeof path, "%s/cwd/%s", process, word);
    return !stat(path, &status) && status.st_dev == file.filesystem;
}

/* Its command line is "nbdfuse [OPTIONS] FILE URI". */
static char *export_of_process(const char *process, struct node file)
{
    char path[PATH_MAX], *word = NULL, *name = NULL, previous[PATH_MAX / 2] = "";
    size_t size = 0;

    snprintf(path, sizeof path, "%s/cmdline", process);

    FILE *words = fopen(path, "re");

    if (!words)
        return NULL;
    if (getdelim(&word, &size, '\0', words) > 0 && !strcmp(basename(word), "nbdfuse")) {
        while (!name && getdelim(&word, &size, '\0', words) > 0) {
            if (starts_with(word, URI_START) && leads_to(process, previous, file))
                name = export_in_uri(word);
            snprintf(previous, sizeof previous, "%s", word);
        }
    }
    free(word);
    fclose(words);
    return name;
}

/* An nbdfuse that was unmounted lazily still names its old place, which another may have taken. */
static char *fused_export(struct node file)
{
    char *name = NULL;
    bool agreed = true;
    glob_t processes;

    if (glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &processes))
        return NULL;
    for (size_t i = 0; i < processes.gl_pathc; i++) {
        char *other = export_of_process(processes.gl_pathv[i], file);

        if (other) {
            agreed &= !name || !strcmp(name, other);
            free(name);
            name = other;
        }
    }
    globfree(&processes);
    if (agreed)
        return name;
    free(name);
    return NULL;
}

char *attached_export(struct node node)
{
    return node.filesystem ? fused_export(node) : recorded_export(node.inode);
}
