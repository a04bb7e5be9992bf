#include "daemon/tcp_settings.h"

#include <ctype.h>

/* Takes the next item off a list with commas, without the blanks around it. NULL at the end. The
 * caller frees it. */
static char *next_item(const char **list)
{
    const char *start = *list + strspn(*list, " \t,");
    size_t length = strcspn(start, ",");

    *list = start + length;
    while (length && isblank((unsigned char)start[length - 1]))
        length--;
    return length ? must(strndup(start, length)) : NULL;
}

static int add_address(struct reader *reader, const char *text)
{
    struct config *config = reader->config;
    union tcp_address address;

    if (!tcp_parse(&address, text))
        return expected(reader, "addresses such as 192.0.2.1:10809 or [2001:db8::1]:10809, with "
                                "commas between; not host names, nor link-local addresses");
    for (unsigned i = 0; i < config->listen_count; i++)
        if (tcp_overlap(&config->listen[i], &address))
            return refuse(reader, "nbd_listen: %s overlaps %s", tcp_text(&address).text,
                          tcp_text(&config->listen[i]).text);
    if (config->listen_count == MAX_LISTEN_ADDRESSES)
        return refuse(reader, "nbd_listen: more than %d addresses", MAX_LISTEN_ADDRESSES);
    config->listen[config->listen_count++] = address;
    return 0;
}

int read_nbd_listen(struct reader *reader)
{
    const char *list = reader->entry->value;
    int result = 0;

    reader->listen_line = reader->entry->line;
    for (char *item; !result && (item = next_item(&list)); free(item))
        result = add_address(reader, item);
    return result;
}

/* The error does not quote the value, which may be a line of the key file. */
int read_clients(struct reader *reader, struct array_config *array)
{
    const char *list = reader->entry->value;

    for (char *item; (item = next_item(&list));) {
        array->clients =
            must(reallocarray(array->clients, array->client_count + 1, sizeof *array->clients));
        array->clients[array->client_count++] = item;
        if (!is_identity(item, strlen(item)))
            return refuse(reader, "clients lists identities, with commas between; " IDENTITY_RULE);
    }
    return 0;
}
