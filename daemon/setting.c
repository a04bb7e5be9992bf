#include "daemon/setting.h"

#include "daemon/suggest.h"

#include <stdio.h>
#include <strings.h>

bool key_is(const struct reader *reader, const char *key)
{
    return !strcmp(reader->entry->name, key);
}

bool value_is(const struct reader *reader, const char *word)
{
    return !strcasecmp(reader->entry->value, word);
}

int expected(struct reader *reader, const char *what)
{
    return refuse(reader, "%s is \"%s\", but must be %s", reader->entry->name, reader->entry->value,
                  what);
}

int unknown_key(struct reader *reader, const char *whose, const char *keys)
{
    struct suggestion suggestion = {.word = reader->entry->name};

    suggest_from(&suggestion, keys);
    return refuse(reader, "unknown key %s in [%s]%s; %s takes %s", reader->entry->name,
                  reader->heading, suggestion.text, whose, keys);
}

int read_quantity(struct reader *reader, enum quantity kind, uint64_t least, uint64_t most,
                  const char *what, uint64_t *value)
{
    return quantity_parse(reader->entry->value, kind, least, most, value) ? 0
                                                                          : expected(reader, what);
}

/* Drops "." and doubled slashes. ".." stays, since it depends on where links lead. */
static void tidy_path(char *path)
{
    char *out = path;

    for (const char *in = path; *in; in++) {
        if (in[0] == '/' && in[1] == '.' && in[2] == '/')
            in++;
        else if (in[0] != '/' || in[1] != '/')
            *out++ = *in;
    }
    *out = '\0';
}

int read_path(struct reader *reader, size_t limit, char **result)
{
    char value[MAX_LINE_BYTES + 1];

    snprintf(value, sizeof value, "%s", reader->entry->value);
    if (!path_from_value(value))
        return expected(reader, "closed by a quote, with only \\x01 to \\xff as escapes");

    const char *file = reader->config->file;
    int folder = *value == '/' ? 0 : (int)(strrchr(file, '/') - file + 1);
    char *path;

    if (!*value || value[strlen(value) - 1] == '/')
        return expected(reader, "the path of a file or device");
    if (*value == '~')
        return expected(reader, "written out, since ~ is not expanded");
    if (asprintf(&path, "%.*s%s", folder, file, value) < 0)
        abort();
    tidy_path(path);
    if (strlen(path) > limit) {
        free(path);
        return refuse(reader, "%s: the full path is longer than %zu bytes", reader->entry->name,
                      limit);
    }
    free(*result);
    *result = path;
    return 0;
}
