#include "daemon/config.h"

#include "daemon/array_section.h"
#include "daemon/suggest.h"
#include "daemon/tcp_settings.h"
#include "runtime/cores.h"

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

/* Parses "0.0, 1.0", which may end in ", cpu". */
static bool parse_devices(const char *text, struct compute_options *options)
{
    char list[MAX_LINE_BYTES + 1];

    snprintf(list, sizeof list, "%s", text);
    for (char *rest = list; rest; options->device_count++) {
        unsigned n = options->device_count;

        if (n && !strcasecmp(rest + strspn(rest, " \t"), "cpu")) {
            options->cpu_helps = true;
            break;
        }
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

    options->cpu_helps = value_is(reader, "auto");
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
                                "opencl:0.0,1.0 or opencl:0.0,cpu (`gpuraid devices` lists them)");
    return 0;
}

static int read_cpu_threads(struct reader *reader)
{
    uint64_t threads = 0;
    int result = read_quantity(reader, QUANTITY_COUNT, 0, MAX_CPU_THREADS, "a number from 0 to 256",
                               &threads);

    /* One is needed to check the devices, and to go on if they are dropped. */
    reader->config->compute.cpu_threads = MAX(threads, 1);
    reader->cpu_stays_out = !threads;
    return result;
}

/* The other cores are for the main thread, the sockets and the clients themselves. */
static unsigned default_shards(void)
{
    return usable_cores() < 4 ? 0 : MIN(usable_cores() * 5 / 8, 10);
}

static int read_shards(struct reader *reader)
{
    uint64_t shards = default_shards();
    int result = value_is(reader, "auto")
                     ? 0
                     : read_quantity(reader, QUANTITY_COUNT, 0, MAX_SHARDS,
                                     "auto, or a number from 0 to 16", &shards);

    reader->config->shards = (unsigned)shards;
    reader->config->eager_shards = !value_is(reader, "auto");
    return result;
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
    if (key_is(reader, "nbd_listen"))
        return read_nbd_listen(reader);
    if (key_is(reader, "tls_psk")) {
        config->tls_psk_line = reader->entry->line;
        return read_path(reader, MAX_PATH_BYTES, &config->tls_psk);
    }
    if (key_is(reader, "on_event")) {
        config->on_event_line = reader->entry->line;
        return read_path(reader, MAX_PATH_BYTES, &config->on_event);
    }
    if (key_is(reader, "state_dir"))
        return read_path(reader, MAX_PATH_BYTES, &config->state_dir);
    if (key_is(reader, "saved_limit"))
        return read_quantity(reader, QUANTITY_BYTES, MIB, MAX_MEMBER_BYTES,
                             "a whole size of 1M or more", &config->saved_limit);
    if (key_is(reader, "engine"))
        return read_engine(reader);
    if (key_is(reader, "cpu_threads"))
        return read_cpu_threads(reader);
    if (key_is(reader, "shards"))
        return read_shards(reader);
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
    return unknown_key(reader, "it",
                       "socket, nbd, engine, cpu_threads, verify, memory, io_timeout, on_event, "
                       "state_dir, saved_limit, nbd_listen, tls_psk, shards");
}

static int unknown_section(struct reader *reader)
{
    char *first = must(strndup(reader->heading, strcspn(reader->heading, " \t")));
    struct suggestion suggestion = {.word = first};

    suggest_from(&suggestion, "daemon, array");
    free(first);
    return refuse(reader, "unknown section [%.80s]%s; expected [daemon] or [array NAME]",
                  reader->heading, suggestion.text);
}

static int read_section(struct reader *reader, const struct ini_entry *end)
{
    const char *heading = reader->entry->name;

    reader->heading = heading;
    if (!strncasecmp(heading, "array", 5) && strchr(" \t", heading[5]))
        return read_array(reader, heading + 5 + strspn(heading + 5, " \t"), end);
    if (strcasecmp(heading, "daemon") != 0)
        return unknown_section(reader);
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

/* Only a volume without bare data uses shards. */
static unsigned count_shards(const struct config *config)
{
    unsigned shards = config->shards;
    bool used = false;

    for (unsigned i = 0; i < config->array_count; i++) {
        used |= !layout_of(config->arrays[i].spec.layout)->bare_data;
        shards = budget_most_shards(&config->arrays[i].spec, config->memory, shards);
    }
    return used ? shards : 0;
}

static int share_memory(struct reader *reader)
{
    struct config *config = reader->config;
    const struct array_config *neediest = NULL;
    uint64_t need = config->memory;

    config->budget = budget_of(config->memory, config->served_count);
    config->budget.shards = count_shards(config);
    config->budget.compute -= config->budget.shards * SHARD_BYTES;
    config->compute.memory = config->budget.compute;
    config->compute.cpu_helps &= !reader->cpu_stays_out;
    for (const struct array_config *array = config->arrays;
         array < config->arrays + config->array_count; array++) {
        uint64_t more = budget_needed(&array->spec, need, config->served_count);

        neediest = more > need ? array : neediest;
        need = more;
    }
    if (!neediest)
        return 0;
    return refuse_at(reader, reader->memory_line ?: neediest->line,
                     "memory is too small for the rows of [array %s]; set it to %" PRIu64
                     "M or more",
                     neediest->spec.name, need / MIB);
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
    if (config->listen_count && !config->tls_psk)
        return refuse_at(reader, reader->listen_line,
                         "nbd_listen needs tls_psk, a file of keys: TCP is served only with TLS");
    return 0;
}

static void set_defaults(struct config *config, const char *file)
{
    *config = (struct config){
        .file = must(strdup(file)),
        .saved_limit = 4 * GIB,
        .memory = 512 * MIB,
        .shards = default_shards(),
        .compute = {.choice = CHOOSE_AUTO, .cpu_helps = true, .timeout = 30 * SECOND},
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
    else if (!*length)
        problem = "it is empty, as after a failed save; for no arrays, write [daemon] in it";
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
        for (unsigned r = 0; r < MAX_PARITY; r++) {
            free(config->arrays[i].spec.meta[r]);
            free(config->arrays[i].spec.meta_copy[r]);
        }
        for (unsigned n = 0; n < config->arrays[i].client_count; n++)
            free(config->arrays[i].clients[n]);
        free(config->arrays[i].clients);
    }
    free(config->arrays);
    free(config->state_dir);
    free(config->on_event);
    keys_free(&config->keys);
    free(config->tls_psk);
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
    bool all_labelled = !layout_of(spec->layout)->bare_data;
    const char *const *stems = layout_of(spec->layout)->keys;
    unsigned first = all_labelled ? spec->k + spec->m : spec->k;
    unsigned count = 0;

    for (unsigned c = 0; c < spec->k + spec->m + spec->spares; c++)
        if (*spec->path[c])
            paths[count++] = list_path(spec->path[c], stems[c >= first], c < first ? c : c - first,
                                       array->path_line[c]);
    for (unsigned r = 0; r < spec->m; r++)
        if (spec->meta[r])
            paths[count++] = list_path(spec->meta[r], "meta", r, array->meta_line[r]);
    for (unsigned r = 0; r < spec->m; r++)
        if (spec->meta_copy[r])
            paths[count++] =
                list_path(spec->meta_copy[r], "meta_copy", r, array->meta_copy_line[r]);
    return count;
}
