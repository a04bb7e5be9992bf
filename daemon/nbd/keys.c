#include "daemon/nbd/keys.h"

#include "daemon/ini.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <gnutls/gnutls.h>
#include <jansson.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FILE_BYTES (256 * KIB)
#define UTF8_MARK "\xef\xbb\xbf"

#define NO_BREAK_SPACE "\xc2\xa0" /* as text that is pasted from a web page has */

bool is_identity(const char *text, size_t length)
{
    json_t *utf8 = json_stringn(text, length);
    bool valid = utf8 && length && length <= MAX_IDENTITY_BYTES &&
                 !memmem(text, length, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE));

    json_decref(utf8);
    for (size_t i = 0; i < length; i++)
        valid &= !iscntrl((unsigned char)text[i]) && !strchr(" ,:", text[i]);
    return valid;
}

static char *trim(char *text)
{
    size_t length = strlen(text);

    while (length && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

static bool parse_secret(struct key *key, char *hex)
{
    gnutls_datum_t digits = {(unsigned char *)hex, (unsigned)strlen(hex)};

    key->secret_bytes = sizeof key->secret;
    return digits.size % 2 == 0 && digits.size >= 2 * MIN_KEY_BYTES &&
           digits.size <= 2 * MAX_KEY_BYTES &&
           !gnutls_hex_decode(&digits, key->secret, &key->secret_bytes);
}

/* Returns what is wrong with the line, or NULL. */
static const char *parse_line(struct keys *keys, char *line)
{
    if (!*line || *line == '#')
        return NULL;

    const char *identity = trim(strsep(&line, ":"));
    size_t length = strlen(identity);

    if (!line)
        return "expected IDENTITY:KEY, as psktool writes it";
    if (!is_identity(identity, length))
        return IDENTITY_RULE;
    if (keys_find(keys, identity, length))
        return "this identity has a key on an earlier line";
    if (keys->count == MAX_KEYS)
        return "more than 1024 keys";

    struct key *key = &keys->list[keys->count++];

    memcpy(key->identity, identity, length + 1);
    return parse_secret(key, trim(line))
               ? NULL
               : "a key is 16 to 512 bytes, written as twice as many hexadecimal digits";
}

static int parse(struct keys *keys, const char *file, char *text, struct error *error)
{
    if (starts_with(text, UTF8_MARK))
        text += strlen(UTF8_MARK);
    /* It never moves, so no copy of a key is left in freed memory. */
    keys->list = NEW(struct key, MAX_KEYS);
    for (unsigned number = 1; *text; number++) {
        char *line = text, *end = text + strcspn(text, "\r\n");

        text = end + (starts_with(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';

        const char *problem = parse_line(keys, trim(line));

        if (problem)
            return error_at(error, file, number, "%s", problem);
    }
    return 0;
}

/* Returns why the file is refused, or NULL. The group's bits also show what an ACL grants. */
static const char *read_private(int fd, uid_t trusted, char *text)
{
    struct stat status;
    size_t length = 0;
    ssize_t got;

    if (fstat(fd, &status) || !S_ISREG(status.st_mode))
        return "not a regular file";
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return "others than its owner have access to the keys; run chmod 600 on it";
    if (status.st_uid && status.st_uid != geteuid() && status.st_uid != trusted)
        return "it belongs to another user, who can read the keys; run chown on it";
    while ((got = read(fd, text + length, MAX_FILE_BYTES + 1 - length)) > 0)
        length += (size_t)got;
    if (got < 0)
        return strerror(errno);
    if (length > MAX_FILE_BYTES)
        return "larger than the limit of 256 KiB";
    return strlen(text) == length ? NULL : "it is not text, or is UTF-16; save it as UTF-8";
}

int keys_load(struct keys *keys, const char *file, uid_t trusted, struct error *error)
{
    int fd = open(file, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    /* Without its name, which may be a key that was put in the place of the file. */
    if (fd < 0)
        return error_set(error, OUTCOME_USAGE, "cannot open the key file: %s", strerror(errno));

    char *text = NEW(char, MAX_FILE_BYTES + 2);
    const char *problem = read_private(fd, trusted, text);
    int result = problem ? error_set(error, OUTCOME_USAGE, "%s: %s", file, problem)
                         : parse(keys, file, text, error);

    explicit_bzero(text, MAX_FILE_BYTES + 2);
    free(text);
    close(fd);
    return result;
}

void keys_free(struct keys *keys)
{
    if (keys->list)
        explicit_bzero(keys->list, keys->count * sizeof *keys->list);
    free(keys->list);
    *keys = (struct keys){0};
}

const struct key *keys_find(const struct keys *keys, const void *identity, size_t length)
{
    const struct key *found = NULL;

    /* To the end, so that the time it takes does not tell a stranger which identities exist. */
    for (unsigned i = 0; i < keys->count; i++)
        if (strlen(keys->list[i].identity) == length &&
            !gnutls_memcmp(keys->list[i].identity, identity, length))
            found = &keys->list[i];
    return found;
}

bool keys_include(const struct keys *keys, const struct key *key)
{
    const struct key *now = keys_find(keys, key->identity, strlen(key->identity));

    return now && now->secret_bytes == key->secret_bytes &&
           !gnutls_memcmp(now->secret, key->secret, key->secret_bytes);
}
