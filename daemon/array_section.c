#include "daemon/array_section.h"

#include "daemon/member_uri.h"
#include "daemon/suggest.h"
#include "daemon/tcp_settings.h"
#include "membership/lease.h"

#include <ctype.h>
#include <jansson.h>
#include <stdio.h>
#include <strings.h>

/* Whether the key is `stem` and digits. */
static bool key_is_numbered(const struct reader *reader, const char *stem)
{
    const char *key = reader->entry->name;
    size_t length = strlen(stem);

    return !strncmp(key, stem, length) && key[length] &&
           !key[length + strspn(key + length, "0123456789")];
}

static int read_member(struct reader *reader, const char *stem, unsigned most, char **paths,
                       unsigned *lines)
{
    const char *digits = reader->entry->name + strlen(stem);
    uint64_t number;

    if (*digits == '0' || !quantity_parse(digits, QUANTITY_COUNT, 1, most, &number))
        return refuse(reader, "%s: these keys run from %s1 to %s%u, with no leading zero",
                      reader->entry->name, stem, stem, most);
    lines[number - 1] = reader->entry->line;
    if (!looks_like_uri(reader->entry->value))
        return read_path(reader, MAX_PATH_BYTES, &paths[number - 1]);
    if (strlen(reader->entry->value) > MAX_PATH_BYTES)
        return refuse(reader, "%s: the URI is longer than %d bytes", reader->entry->name,
                      MAX_PATH_BYTES);
    if (uri_mistake(reader->entry->value))
        return expected(reader, uri_mistake(reader->entry->value));
    paths[number - 1] = must(strdup(reader->entry->value));
    return 0;
}

static int read_power_of_two(struct reader *reader, uint64_t most, const char *what,
                             uint32_t *result, unsigned *line)
{
    uint64_t size;

    if (!quantity_parse(reader->entry->value, QUANTITY_BYTES, MIN_BLOCK_SIZE, most, &size) ||
        !powerof2(size))
        return expected(reader, what);
    *result = (uint32_t)size;
    *line = reader->entry->line;
    return 0;
}

static int read_count(struct reader *reader, enum quantity kind, unsigned least, unsigned most,
                      const char *what, unsigned *result)
{
    uint64_t value = 0;
    int failed = read_quantity(reader, kind, least, most, what, &value);

    *result = (unsigned)value;
    return failed;
}

static int read_switch(struct reader *reader, bool *result, bool meaning_of_yes)
{
    static const char *const words[][2] = {
        {"no", "yes"}, {"false", "true"}, {"off", "on"}, {"0", "1"}};

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        bool yes = value_is(reader, words[i][1]);

        *result = yes == meaning_of_yes;
        if (yes || value_is(reader, words[i][0]))
            return 0;
    }
    return expected(reader, "yes or no");
}

/* Who writes "30" may mean days, and who writes "1m" a month. */
static int read_interval(struct reader *reader, int64_t *result)
{
    const char *value = reader->entry->value;
    const char *unit = value + strspn(value, "0123456789 \t");

    if (value_is(reader, "never") || value_is(reader, "0"))
        return 0;
    if (isdigit((unsigned char)*value) && (!*unit || !strcasecmp(unit, "m")))
        return expected(reader, "given in s, min, h, d or w, such as 30min or 30d");
    return read_quantity(reader, QUANTITY_TIME, SECOND, 1000 * DAY,
                         "never, or a whole time from 1s to 1000d, such as 12h, 30d or 2w",
                         (uint64_t *)result);
}

/* Until its section ends, the parity paths are kept from MAX_DATA on. */
static int read_inplace_setting(struct reader *reader, struct array_config *array)
{
    struct array_spec *spec = &array->spec;

    if (key_is_numbered(reader, "data"))
        return read_member(reader, "data", MAX_DATA, spec->path, array->path_line);
    if (key_is_numbered(reader, "parity"))
        return read_member(reader, "parity", MAX_PARITY, spec->path + MAX_DATA,
                           array->path_line + MAX_DATA);
    if (key_is_numbered(reader, "meta_copy") && path_is_remote(reader->entry->value))
        return expected(reader, "a file on this host");
    if (key_is_numbered(reader, "meta_copy"))
        return read_member(reader, "meta_copy", MAX_PARITY, spec->meta_copy, array->meta_copy_line);
    if (key_is_numbered(reader, "meta"))
        return read_member(reader, "meta", MAX_PARITY, spec->meta, array->meta_line);
    if (key_is(reader, "max_change"))
        return read_count(reader, QUANTITY_PERCENT, 0, 100, "from 0% to 100%", &spec->max_change);
    if (key_is(reader, "export"))
        return read_switch(reader, &spec->export, true);
    if (key_is(reader, "copy_ends"))
        return read_switch(reader, &spec->no_copies, false);
    if (key_is(reader, "sync_every"))
        return read_interval(reader, &spec->sync_every);
    return unknown_key(reader, "an inplace array",
                       "layout, dataN, parityN, metaN, meta_copyN, block_size, export, max_change, "
                       "copy_ends, sync_every, scrub_every, rate_limit, lease, clients");
}

/* Until its section ends, the spares' paths are kept from MAX_COLUMNS on. */
static int read_striped_setting(struct reader *reader, struct array_config *array)
{
    struct array_spec *spec = &array->spec;

    if (key_is_numbered(reader, "disk"))
        return read_member(reader, "disk", MAX_COLUMNS, spec->path, array->path_line);
    if (key_is_numbered(reader, "spare"))
        return read_member(reader, "spare", MAX_SPARES, spec->path + MAX_COLUMNS,
                           array->path_line + MAX_COLUMNS);
    if (key_is(reader, "parity")) {
        array->parity_line = reader->entry->line;
        return read_count(reader, QUANTITY_COUNT, 1, MAX_PARITY, "from 1 to 16", &spec->m);
    }
    if (key_is(reader, "chunk_size"))
        return read_power_of_two(reader, MAX_CHUNK_SIZE, "a power of two from 4K to 16M",
                                 &spec->chunk_size, &array->chunk_size_line);
    if (key_is(reader, "spare_delay"))
        return read_quantity(reader, QUANTITY_TIME, 0, DAY, "a whole time up to 24h, such as 30s",
                             (uint64_t *)&spec->spare_delay);
    if (key_is(reader, "sync_every"))
        return refuse(reader, "sync_every: a striped array needs no sync, since every write "
                              "updates its parity");
    return unknown_key(reader, "a striped array",
                       "layout, parity, diskN, spareN, spare_delay, block_size, chunk_size, "
                       "scrub_every, rate_limit, lease, clients");
}

static int read_array_setting(struct reader *reader, struct array_config *array)
{
    struct array_spec *spec = &array->spec;

    if (key_is(reader, "layout"))
        return 0;
    if (key_is(reader, "block_size"))
        return read_power_of_two(reader, MAX_BLOCK_SIZE, "a power of two from 4K to 1M",
                                 &spec->block_size, &array->block_size_line);
    if (key_is(reader, "lease"))
        return read_quantity(reader, QUANTITY_TIME, SECOND, LONGEST_LEASE,
                             "a whole time from 1s to 10min", (uint64_t *)&spec->lease);
    if (key_is(reader, "rate_limit"))
        return read_quantity(reader, QUANTITY_RATE, 0, 1024 * GIB,
                             "a whole size a second up to 1T, such as 500M, or 0 for no limit",
                             &spec->rate_limit);
    if (key_is(reader, "clients"))
        return read_clients(reader, array);
    if (key_is(reader, "scrub_every"))
        return read_interval(reader, &spec->scrub_every);
    return spec->layout == LAYOUT_STRIPED ? read_striped_setting(reader, array)
                                          : read_inplace_setting(reader, array);
}

static int refuse_no_layout(struct reader reader, const struct ini_entry *end,
                            const struct array_config *array)
{
    while (++reader.entry < end) {
        struct suggestion suggestion = {.word = reader.entry->name};

        suggest(&suggestion, "layout");
        if (suggestion.text[0])
            return refuse(&reader, "unknown key %s%s", reader.entry->name, suggestion.text);
    }
    return refuse_at(&reader, array->line, "[array %s] needs layout = inplace or striped",
                     array->spec.name);
}

/* It decides the keys and the defaults, so it is read first, wherever in the section it stands. */
static int read_layout(struct reader reader, const struct ini_entry *end,
                       struct array_config *array)
{
    struct array_spec *spec = &array->spec;
    const struct reader at_heading = reader;

    while (++reader.entry < end && !key_is(&reader, "layout"))
        ;
    if (reader.entry == end)
        return refuse_no_layout(at_heading, end, array);
    if (value_is(&reader, "striped")) {
        spec->layout = LAYOUT_STRIPED;
        spec->block_size = 4 * KIB;
        spec->spare_delay = 30 * SECOND;
        return 0;
    }
    spec->block_size = 64 * KIB;
    spec->max_change = 50;
    return value_is(&reader, "inplace") ? 0 : expected(&reader, "inplace or striped");
}

static int count_members(struct reader *reader, const struct array_config *array, const char *stem,
                         const unsigned *lines, unsigned most, unsigned *count)
{
    unsigned n = 0;

    while (n < most && lines[n])
        n++;
    for (unsigned i = n; i < most; i++)
        if (lines[i])
            return refuse_at(reader, lines[i], "%s%u is set but %s%u is not; leave no gap", stem,
                             i + 1, stem, n + 1);
    if (!n && strcmp(stem, "spare") != 0)
        return refuse_at(reader, array->line, "[array %s] has no %s1", array->spec.name, stem);
    *count = n;
    return 0;
}

static void move_paths(struct array_config *array, unsigned from, unsigned to, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        char *path = array->spec.path[from + i];

        array->spec.path[from + i] = NULL;
        array->spec.path[to + i] = path;
        array->path_line[to + i] = array->path_line[from + i];
    }
}

static int finish_striped(struct reader *reader, struct array_config *array)
{
    struct array_spec *spec = &array->spec;
    unsigned disks = 0;

    if (count_members(reader, array, "disk", array->path_line, MAX_COLUMNS, &disks) ||
        count_members(reader, array, "spare", array->path_line + MAX_COLUMNS, MAX_SPARES,
                      &spec->spares))
        return -1;
    if (!spec->m)
        return refuse_at(reader, array->line,
                         "[array %s] needs parity = M, the number of disks that it may lose",
                         spec->name);
    if (disks <= spec->m || disks > spec->m + MAX_DATA)
        return refuse_at(reader, array->parity_line,
                         "parity = %u needs %u to %u disks, but [array %s] lists %u", spec->m,
                         spec->m + 1, spec->m + MAX_DATA, spec->name, disks);
    if (!spec->chunk_size)
        spec->chunk_size = MAX(64 * KIB, spec->block_size);
    if (spec->chunk_size < spec->block_size)
        return refuse_at(reader, array->chunk_size_line, "chunk_size is less than block_size");
    spec->k = disks - spec->m;
    move_paths(array, MAX_COLUMNS, disks, spec->spares);
    return 0;
}

static int finish_inplace(struct reader *reader, struct array_config *array)
{
    struct array_spec *spec = &array->spec;

    /* A member that has retired leaves a gap, which only the labels can tell from a mistake. */
    for (unsigned c = 0; c < MAX_DATA; c++)
        spec->k = spec->path[c] ? c + 1 : spec->k;
    for (unsigned c = 0; c < spec->k; c++)
        spec->path[c] = spec->path[c] ?: must(strdup(""));
    if (!spec->k)
        return refuse_at(reader, array->line, "[array %s] has no data1", spec->name);
    if (count_members(reader, array, "parity", array->path_line + MAX_DATA, MAX_PARITY, &spec->m))
        return -1;
    for (unsigned r = spec->m; r < MAX_PARITY; r++)
        if (spec->meta[r])
            return refuse_at(reader, array->meta_line[r], "meta%u is set but parity%u is not",
                             r + 1, r + 1);
    for (unsigned r = 0; r < MAX_PARITY; r++)
        if (spec->meta_copy[r] && !spec->meta[r])
            return refuse_at(reader, array->meta_copy_line[r],
                             "meta_copy%u is set but meta%u is not", r + 1, r + 1);
    move_paths(array, MAX_DATA, spec->k, spec->m);
    return 0;
}

/* Such a link would be lost once gpuraid writes the member, or move to the member's own export. */
static int refuse_passing_links(struct reader *reader, const struct array_config *array)
{
    const struct array_spec *spec = &array->spec;
    unsigned first = is_served(spec) ? 0 : spec->k;

    for (unsigned i = first; i < spec->k + spec->m + spec->spares; i++)
        if (link_comes_from_contents(spec->path[i]))
            return refuse_at(reader, array->path_line[i],
                             "%s names a filesystem, and will not stay with this device; use its "
                             "link in /dev/disk/by-id or by-partuuid",
                             spec->path[i]);
    return 0;
}

/* A name must survive as a word of a request, as JSON, and as the first part of an export's. */
static bool is_array_name(const char *name)
{
    json_t *utf8 = json_string(name);
    bool valid = utf8 && *name && !strchr("-\"'", *name) && strlen(name) <= MAX_NAME_BYTES &&
                 !strpbrk(name, " \t/");

    json_decref(utf8);
    return valid;
}

int read_array(struct reader *reader, const char *name, const struct ini_entry *end)
{
    struct config *config = reader->config;
    const struct array_config *mirror = config_array(config, name);

    if (!is_array_name(name))
        return refuse(reader,
                      "an array's name is one word of 1 to %d bytes of UTF-8, with no '/', and no "
                      "'-' or quote at its start",
                      MAX_NAME_BYTES);
    if (mirror)
        return refuse(reader, "[array %s] is repeated; it began on line %u", name, mirror->line);
    if (config->array_count == MAX_ARRAYS)
        return refuse(reader, "more than %d arrays", MAX_ARRAYS);

    struct array_config *array = &config->arrays[config->array_count++];

    array->line = reader->entry->line;
    snprintf(array->spec.name, sizeof array->spec.name, "%s", name);
    if (read_layout(*reader, end, array))
        return -1;
    while (++reader->entry < end)
        if (read_array_setting(reader, array))
            return -1;
    config->served_count += is_served(&array->spec);
    if (array->spec.layout == LAYOUT_STRIPED ? finish_striped(reader, array)
                                             : finish_inplace(reader, array))
        return -1;
    return refuse_passing_links(reader, array);
}
