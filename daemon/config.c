#include "daemon/config.h"

#include "daemon/ini.h"
#include "daemon/quantity.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define MIN_MEMORY (16 * MIB)
#define MAX_MEMORY (1024 * GIB)

struct reader {
    struct config *config;
    const struct ini_entry *entry; /* the one being read */
    struct error *error;
    unsigned daemon_line, memory_line, nbd_line;
};

#define refuse_at(reader, line, ...)                                                               \
    error_at((reader)->error, (reader)->config->file, line, __VA_ARGS__)
#define refuse(reader, ...) refuse_at(reader, (reader)->entry->line, __VA_ARGS__)

static bool key_is(const struct reader *reader, const char *key)
{
    return !strcmp(reader->entry->name, key);
}

static bool value_is(const struct reader *reader, const char *word)
{
    return !strcasecmp(reader->entry->value, word);
}

static int expected(struct reader *reader, const char *what)
{
    return refuse(reader, "%s is \"%s\", but must be %s", reader->entry->name, reader->entry->value,
                  what);
}

static int unsupported(struct reader *reader, const char *feature)
{
    return refuse(reader, "%s = %s: this version does not support %s", reader->entry->name,
                  reader->entry->value, feature);
}

static int read_quantity(struct reader *reader, enum quantity kind, uint64_t least, uint64_t most,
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

static int read_path(struct reader *reader, size_t limit, char **result)
{
    const char *value = reader->entry->value;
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

static bool parse_device(char *text, unsigned *platform, unsigned *device)
{
    char *second = text + strspn(text, " \t");
    const char *first = strsep(&second, ".");
    uint64_t p, d;

    if (!second || !quantity_parse(first, QUANTITY_COUNT, 0, 255, &p) ||
        !quantity_parse(second, QUANTITY_COUNT, 0, 255, &d))
        return false;
    *platform = (unsigned)p;
    *device = (unsigned)d;
    return true;
}

/* Parses "0.0, 1.0". */
static bool parse_devices(const char *text, struct compute_options *options)
{
    char list[MAX_LINE_BYTES + 1];

    snprintf(list, sizeof list, "%s", text);
    for (char *rest = list; rest; options->device_count++) {
        unsigned n = options->device_count;

        if (n == MAX_DEVICES || !parse_device(strsep(&rest, ","), &options->devices[n].platform,
                                              &options->devices[n].device))
            return false;
        for (unsigned i = 0; i < n; i++)
            if (!memcmp(&options->devices[i], &options->devices[n], sizeof options->devices[i]))
                return false;
    }
    return true;
}

static int read_engine(struct reader *reader)
{
    struct compute_options *options = &reader->config->compute;
    const char *value = reader->entry->value;

    if (value_is(reader, "auto"))
        options->choice = CHOOSE_AUTO;
    else if (value_is(reader, "cpu"))
        options->choice = CHOOSE_CPU;
    else if (value_is(reader, "gpu"))
        options->choice = CHOOSE_GPU;
    else if (!strncasecmp(value, "opencl:", 7) && parse_devices(value + 7, options))
        options->choice = CHOOSE_LISTED;
    else
        return expected(reader, "auto, cpu, gpu, or up to 16 different devices as in "
                                "opencl:0.0,1.0 (`gpuraid devices` lists them)");
    return 0;
}

static int read_daemon_setting(struct reader *reader)
{
    struct config *config = reader->config;

    if (key_is(reader, "socket"))
        return read_path(reader, MAX_SOCKET_BYTES, &config->socket);
    if (key_is(reader, "nbd")) {
        reader->nbd_line = reader->entry->line;
        return read_path(reader, MAX_SOCKET_BYTES, &config->nbd);
    }
    if (key_is(reader, "on_event")) {
        config->on_event_line = reader->entry->line;
        return read_path(reader, MAX_PATH_BYTES, &config->on_event);
    }
    if (key_is(reader, "engine"))
        return read_engine(reader);
    if (key_is(reader, "verify")) {
        config->compute.verify_all = value_is(reader, "all");
        return value_is(reader, "all") || value_is(reader, "sample")
                   ? 0
                   : expected(reader, "sample or all");
    }
    if (key_is(reader, "memory")) {
        reader->memory_line = reader->entry->line;
        return read_quantity(reader, QUANTITY_BYTES, MIN_MEMORY, MAX_MEMORY,
                             "a whole size from 16M to 1T", &config->memory);
    }
    if (key_is(reader, "io_timeout"))
        return read_quantity(reader, QUANTITY_TIME, 100 * MILLISECOND, 3600 * SECOND,
                             "a whole time from 100ms to 1h, such as 30s",
                             (uint64_t *)&config->compute.timeout);
    return refuse(reader,
                  "unknown key %s in [daemon], which takes socket, nbd, engine, verify, memory, "
                  "io_timeout and on_event",
                  reader->entry->name);
}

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
    return read_path(reader, MAX_PATH_BYTES, &paths[number - 1]);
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

static int read_export(struct reader *reader, struct array_spec *spec)
{
    spec->export = value_is(reader, "yes") || value_is(reader, "true") || value_is(reader, "on");
    if (spec->export || value_is(reader, "no") || value_is(reader, "false") ||
        value_is(reader, "off"))
        return 0;
    return expected(reader, "yes or no");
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
    if (key_is_numbered(reader, "meta"))
        return read_member(reader, "meta", MAX_PARITY, spec->meta, array->meta_line);
    if (key_is(reader, "max_change"))
        return read_count(reader, QUANTITY_PERCENT, 0, 100, "from 0% to 100%", &spec->max_change);
    if (key_is(reader, "export"))
        return read_export(reader, spec);
    return refuse(reader,
                  "unknown key %s in [array %s]; an inplace array takes layout, dataN, parityN, "
                  "metaN, block_size, export, max_change and rate_limit",
                  reader->entry->name, spec->name);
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
        return read_quantity(reader, QUANTITY_TIME, 0, SECOND * 3600 * 24,
                             "a whole time up to 24h, such as 30s", (uint64_t *)&spec->spare_delay);
    return refuse(reader,
                  "unknown key %s in [array %s]; a striped array takes layout, parity, diskN, "
                  "spareN, spare_delay, block_size, chunk_size and rate_limit",
                  reader->entry->name, spec->name);
}

static int read_array_setting(struct reader *reader, struct array_config *array)
{
    struct array_spec *spec = &array->spec;

    if (key_is(reader, "layout"))
        return 0;
    if (key_is(reader, "block_size"))
        return read_power_of_two(reader, MAX_BLOCK_SIZE, "a power of two from 4K to 1M",
                                 &spec->block_size, &array->block_size_line);
    if (key_is(reader, "rate_limit"))
        return read_quantity(reader, QUANTITY_RATE, 0, 1024 * GIB,
                             "a whole size a second up to 1T, such as 500M, or 0 for no limit",
                             &spec->rate_limit);
    if (key_is(reader, "sync_every") || key_is(reader, "scrub_every"))
        return unsupported(reader, "schedules; run the command from a timer or from cron");
    return spec->layout == LAYOUT_STRIPED ? read_striped_setting(reader, array)
                                          : read_inplace_setting(reader, array);
}

/* It decides the keys and the defaults, so it is read first, wherever in the section it stands. */
static int read_layout(struct reader reader, const struct ini_entry *end,
                       struct array_config *array)
{
    struct array_spec *spec = &array->spec;

    while (++reader.entry < end && !key_is(&reader, "layout"))
        ;
    if (reader.entry == end)
        return refuse_at(&reader, array->line, "[array %s] needs layout = inplace or striped",
                         spec->name);
    array->layout_line = reader.entry->line;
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

    if (count_members(reader, array, "data", array->path_line, MAX_DATA, &spec->k) ||
        count_members(reader, array, "parity", array->path_line + MAX_DATA, MAX_PARITY, &spec->m))
        return -1;
    for (unsigned r = spec->m; r < MAX_PARITY; r++)
        if (spec->meta[r])
            return refuse_at(reader, array->meta_line[r], "meta%u is set but parity%u is not",
                             r + 1, r + 1);
    move_paths(array, MAX_DATA, spec->k, spec->m);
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

static int read_array(struct reader *reader, const char *name, const struct ini_entry *end)
{
    struct config *config = reader->config;
    const struct array_config *twin = config_array(config, name);

    if (!is_array_name(name))
        return refuse(reader,
                      "an array's name is one word of 1 to %d bytes of UTF-8, with no '/', and no "
                      "'-' or quote at its start",
                      MAX_NAME_BYTES);
    if (twin)
        return refuse(reader, "[array %s] is repeated; it began on line %u", name, twin->line);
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
    return array->spec.layout == LAYOUT_STRIPED ? finish_striped(reader, array)
                                                : finish_inplace(reader, array);
}

static int read_section(struct reader *reader, const struct ini_entry *end)
{
    const char *heading = reader->entry->name;

    if (!strncasecmp(heading, "array", 5) && strchr(" \t", heading[5]))
        return read_array(reader, heading + 5 + strspn(heading + 5, " \t"), end);
    if (strcasecmp(heading, "daemon") != 0)
        return refuse(reader, "unknown section [%.80s]; expected [daemon] or [array NAME]",
                      heading);
    if (reader->daemon_line)
        return refuse(reader, "[daemon] is repeated; it began on line %u", reader->daemon_line);
    reader->daemon_line = reader->entry->line;
    while (++reader->entry < end)
        if (read_daemon_setting(reader))
            return -1;
    return 0;
}

static int read_sections(struct reader *reader, const struct ini *ini)
{
    const struct ini_entry *last = ini->entries + ini->count;

    for (reader->entry = ini->entries; reader->entry < last;) {
        const struct ini_entry *end = reader->entry + 1;

        while (end < last && end->value)
            end++;
        if (read_section(reader, end))
            return -1;
    }
    return 0;
}

/* A running daemon can still be asked how it is while its file has a mistake somewhere else. */
static void salvage_socket(struct config *config, const struct ini *ini)
{
    struct error ignored;
    struct reader reader = {.config = config, .error = &ignored};
    bool in_daemon = false;

    for (unsigned i = 0; i < ini->count && !config->socket; i++) {
        reader.entry = &ini->entries[i];
        if (!reader.entry->value)
            in_daemon = !strcasecmp(reader.entry->name, "daemon");
        else if (in_daemon && key_is(&reader, "socket"))
            read_daemon_setting(&reader);
    }
}

static int share_memory(struct reader *reader)
{
    struct config *config = reader->config;

    config->budget = budget_of(config->memory, config->served_count);
    config->compute.memory = config->budget.compute;
    for (unsigned i = 0; i < config->array_count; i++) {
        const struct array_spec *spec = &config->arrays[i].spec;
        uint64_t need = budget_needed(spec, config->memory, config->served_count);

        if (need > config->memory)
            return refuse_at(reader, reader->memory_line ?: config->arrays[i].line,
                             "memory is too small for the rows of [array %s]; set it to %" PRIu64
                             "M or more",
                             spec->name, need / MIB);
    }
    return 0;
}

static int settle_sockets(struct reader *reader)
{
    struct config *config = reader->config;

    if (!config->socket)
        config->socket = must(strdup(DEFAULT_SOCKET));
    if (!config->nbd)
        config->nbd = must(strdup(DEFAULT_NBD_SOCKET));
    if (!strcmp(config->socket, config->nbd))
        return refuse_at(reader, reader->nbd_line ?: reader->daemon_line,
                         "socket and nbd are both %s; each needs its own path", config->nbd);
    return 0;
}

static void set_defaults(struct config *config, const char *file)
{
    *config = (struct config){
        .file = must(strdup(file)),
        .memory = 512 * MIB,
        .compute = {.choice = CHOOSE_AUTO, .timeout = 30 * SECOND},
        .arrays = NEW(struct array_config, MAX_ARRAYS),
    };
}

int config_parse(struct config *config, const char *file, const char *text, size_t length,
                 struct error *error)
{
    struct reader reader = {.config = config, .error = error};
    struct ini ini;
    int result = 0;

    set_defaults(config, file);
    config->checksum = XXH3_64bits(text, length);
    if (ini_parse(&ini, file, text, length, error) || read_sections(&reader, &ini) ||
        share_memory(&reader) || settle_sockets(&reader)) {
        salvage_socket(config, &ini);
        result = -1;
    }
    ini_free(&ini);
    return result;
}

/* Returns why it cannot be read, or NULL. O_NONBLOCK keeps a FIFO from hanging the open. */
static const char *read_file(const char *file, char *text, size_t *length)
{
    FILE *stream = NULL;
    const char *problem = NULL;
    struct stat status;
    int fd = open(file, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    if (fd < 0)
        return strerror(errno);
    stream = must(fdopen(fd, "r"));
    if (fstat(fd, &status) || !S_ISREG(status.st_mode))
        problem = "not a regular file";
    else if ((*length = fread(text, 1, MAX_CONFIG_BYTES + 1, stream)) > MAX_CONFIG_BYTES)
        problem = "larger than the limit of 256 KiB";
    else if (ferror(stream))
        problem = strerror(errno);
    fclose(stream);
    return problem;
}

int config_load(struct config *config, const char *file, struct error *error)
{
    char *text = NEW(char, MAX_CONFIG_BYTES + 1);
    size_t length = 0;
    const char *problem = read_file(file, text, &length);
    int result;

    if (problem) {
        set_defaults(config, file);
        result = error_set(error, OUTCOME_USAGE, "%s: %s", file, problem);
    } else {
        result = config_parse(config, file, text, length, error);
    }
    free(text);
    return result;
}

void config_free(struct config *config)
{
    for (unsigned i = 0; i < config->array_count; i++) {
        for (unsigned column = 0; column < MAX_PATHS; column++)
            free(config->arrays[i].spec.path[column]);
        for (unsigned r = 0; r < MAX_PARITY; r++)
            free(config->arrays[i].spec.meta[r]);
    }
    free(config->arrays);
    free(config->on_event);
    free(config->nbd);
    free(config->socket);
    free(config->file);
}

const struct array_config *config_array(const struct config *config, const char *name)
{
    for (unsigned i = 0; i < config->array_count; i++)
        if (!strcasecmp(config->arrays[i].spec.name, name))
            return &config->arrays[i];
    return NULL;
}

static struct listed_path list_path(const char *path, const char *stem, unsigned index,
                                    unsigned line)
{
    struct listed_path listed = {.path = path, .line = line};

    snprintf(listed.key, sizeof listed.key, "%s%u", stem, index + 1);
    return listed;
}

unsigned config_paths(const struct array_config *array, struct listed_path *paths)
{
    const struct array_spec *spec = &array->spec;
    bool striped = spec->layout == LAYOUT_STRIPED;
    const char *stems[] = {striped ? "disk" : "data", striped ? "spare" : "parity"};
    unsigned first = striped ? spec->k + spec->m : spec->k;
    unsigned count = 0;

    for (unsigned c = 0; c < spec->k + spec->m + spec->spares; c++)
        paths[count++] = list_path(spec->path[c], stems[c >= first], c < first ? c : c - first,
                                   array->path_line[c]);
    for (unsigned r = 0; r < spec->m; r++)
        if (spec->meta[r])
            paths[count++] = list_path(spec->meta[r], "meta", r, array->meta_line[r]);
    return count;
}
