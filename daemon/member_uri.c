#include "daemon/member_uri.h"

#include "daemon/ini.h"
#include "daemon/quantity.h"

#include <strings.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ+"

struct uri {
    char text[MAX_PATH_BYTES + 1];
    const char *scheme, *user, *port, *path, *query; /* in `text`; empty if absent */
};

/* Ends the text at the first `mark`, and returns what followed. */
static char *cut(char *text, char mark)
{
    char *rest = strchrnul(text, mark);

    if (*rest)
        *rest++ = '\0';
    return rest;
}

static void split(const char *text, struct uri *uri)
{
    snprintf(uri->text, sizeof uri->text, "%s", text);
    uri->scheme = uri->text;
    uri->query = cut(uri->text, '?');

    char *host = cut(uri->text, ':') + strlen("//");

    uri->path = cut(host, '/');
    uri->user = strchr(host, '@') ? host : "";
    host = *uri->user ? cut(host, '@') : host;
    uri->port = cut(*host == '[' ? strchrnul(host, ']') : host, ':');
}

/* The value of a parameter, which ends at '&'; or NULL. */
static const char *parameter(const struct uri *uri, const char *name)
{
    for (const char *at = uri->query; *at; at += strcspn(at, "&"), at += *at == '&')
        if (starts_with(at, name) && at[strlen(name)] == '=')
            return at + strlen(name) + 1;
    return NULL;
}

bool looks_like_uri(const char *value)
{
    const char *rest = value + strspn(value, LETTERS);

    return rest > value && starts_with(rest, strncasecmp(value, "nbd", 3) == 0 ? ":/" : "://");
}

const char *uri_mistake(const char *text)
{
    static const char *const files[] = {"socket", "tls-psk-file", "tls-certificates"};
    struct uri uri;
    uint64_t port;

    if (!path_is_remote(text))
        return "a path, or a URI that starts with nbd://, nbds://, nbd+unix:// or the like";
    split(text, &uri);
    if (*uri.port && !quantity_parse(uri.port, QUANTITY_COUNT, 1,
                                     strstr(uri.scheme, "vsock") ? UINT32_MAX : UINT16_MAX, &port))
        return "a URI whose port is a number up to 65535";
    if (strstr(uri.path, "tls-") && strchr(uri.path, '='))
        return "a URI with ? before its first parameter";
    if (strstr(uri.query, "tls-") && !starts_with(uri.scheme, "nbds") && !parameter(&uri, "socket"))
        return "a URI that starts with nbds://, since it has a parameter for TLS";
    if (strstr(uri.query, "tls-psk") && !parameter(&uri, "tls-psk-file"))
        return "a URI that names its keys with tls-psk-file=";
    for (unsigned i = 0; i < COUNT_OF(files); i++) {
        const char *file = parameter(&uri, files[i]);

        if (file && *file != '/' && *file != '%')
            return "a URI whose files have absolute paths";
    }
    return NULL;
}

/* What has escapes in it is left to libnbd. */
static int check_key(const char *text, uid_t trusted, struct error *cause)
{
    char file[MAX_PATH_BYTES + 1];
    struct keys keys = {0};
    struct uri uri;

    split(text, &uri);

    const char *value = parameter(&uri, "tls-psk-file");

    if (!value || strchr(text, '%'))
        return 0;
    snprintf(file, sizeof file, "%.*s", (int)strcspn(value, "&"), value);

    int result = keys_load(&keys, file, trusted, cause);

    if (!result && !keys_find(&keys, uri.user, strlen(uri.user)))
        result = error_fail(cause, "%s has no key for the identity before the URI's @", file);
    keys_free(&keys);
    return result;
}

int check_uri_keys(const struct config *config, uid_t trusted, struct error *error)
{
    struct listed_path paths[MAX_LISTED_PATHS];
    struct error cause;

    for (unsigned a = 0; a < config->array_count; a++)
        for (unsigned i = 0, count = config_paths(&config->arrays[a], paths); i < count; i++)
            if (path_is_remote(paths[i].path) && check_key(paths[i].path, trusted, &cause))
                return error_at(error, config->file, paths[i].line, "%s: %s", paths[i].key,
                                cause.text);
    return 0;
}
