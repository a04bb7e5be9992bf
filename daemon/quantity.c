#include "daemon/quantity.h"

#include "runtime/util.h"

#include <ctype.h>
#include <errno.h>
#include <strings.h>

static const struct unit {
    enum quantity kind;
    uint64_t factor;
    const char *names[5];
} units[] = {
    {QUANTITY_COUNT, 1, {""}},
    {QUANTITY_PERCENT, 1, {"", "%"}},
    {QUANTITY_BYTES, 1, {"", "B"}},
    {QUANTITY_BYTES, KIB, {"K", "KB", "KiB"}},
    {QUANTITY_BYTES, MIB, {"M", "MB", "MiB"}},
    {QUANTITY_BYTES, GIB, {"G", "GB", "GiB"}},
    {QUANTITY_BYTES, 1024 * GIB, {"T", "TB", "TiB"}},
    {QUANTITY_TIME, MILLISECOND, {"ms"}},
    {QUANTITY_TIME, SECOND, {"", "s", "sec", "second", "seconds"}},
    {QUANTITY_TIME, 60 * SECOND, {"m", "min", "minute", "minutes"}},
    {QUANTITY_TIME, 3600 * SECOND, {"h", "hour", "hours"}},
    {QUANTITY_TIME, DAY, {"d", "day", "days"}},
    {QUANTITY_TIME, 7 * DAY, {"w", "week", "weeks"}},
};

/* What the unit multiplies by, or 0 if there is no such unit. */
static uint64_t unit_factor(const char *name, enum quantity kind)
{
    size_t length = strlen(name);

    if (kind == QUANTITY_RATE) {
        kind = QUANTITY_BYTES;
        if (length >= 2 && !strcasecmp(name + length - 2, "/s"))
            length -= 2;
    }
    for (const struct unit *unit = units; unit < units + COUNT_OF(units); unit++)
        for (size_t i = 0; unit->kind == kind && i < COUNT_OF(unit->names) && unit->names[i]; i++)
            if (strlen(unit->names[i]) == length && !strncasecmp(unit->names[i], name, length))
                return unit->factor;
    return 0;
}

bool quantity_parse(const char *text, enum quantity kind, uint64_t least, uint64_t most,
                    uint64_t *value)
{
    char *rest;

    if (!isdigit((unsigned char)*text))
        return false;
    errno = 0;

    uint64_t number = strtoull(text, &rest, 10);
    uint64_t factor = unit_factor(rest + strspn(rest, " \t"), kind);

    if (errno || !factor || number > most / factor || number * factor < least)
        return false;
    *value = number * factor;
    return true;
}
