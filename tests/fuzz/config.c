/* Any text is either refused with its file and line, or gives a configuration within the limits. */
#include "daemon/config.h"

#include <assert.h>
#include <ctype.h>

#define FILE_NAME "/folder/fuzz.conf"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_array(const struct config *config, const struct array_config *array)
{
    const struct array_spec *spec = &array->spec;
    struct listed_path paths[MAX_LISTED_PATHS];
    unsigned count = config_paths(array, paths);

    assert(config_array(config, spec->name) == array);
    assert(spec->k >= 1 && spec->k <= MAX_DATA && spec->m >= 1 && spec->m <= MAX_PARITY);
    assert(spec->block_size >= MIN_BLOCK_SIZE && spec->block_size <= MAX_BLOCK_SIZE);
    assert(powerof2(spec->block_size) && spec->max_change <= 100);
    assert(spec->layout == LAYOUT_INPLACE || spec->chunk_size >= spec->block_size);
    assert(!spec->sync_every || (spec->sync_every >= SECOND && spec->layout == LAYOUT_INPLACE));
    assert(!spec->scrub_every || spec->scrub_every >= SECOND);
    for (unsigned i = 0; i < count; i++)
        assert(paths[i].path[0] == '/' && strlen(paths[i].path) <= MAX_PATH_BYTES &&
               paths[i].line > array->line);
    for (unsigned column = spec->k + spec->m + spec->spares; column < MAX_PATHS; column++)
        assert(!spec->path[column]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct config config;
    struct error error;

    if (config_parse(&config, FILE_NAME, (const char *)data, size, &error)) {
        assert(error.outcome == OUTCOME_USAGE);
        assert(!strncmp(error.text, FILE_NAME ":", sizeof FILE_NAME));
        assert(isdigit(error.text[sizeof FILE_NAME]) && error.text[sizeof FILE_NAME] != '0');
    } else {
        assert(strlen(config.socket) <= MAX_SOCKET_BYTES);
        assert(config.compute.memory <= config.memory - config.budget.metadata);
        for (unsigned i = 0; i < config.array_count; i++)
            check_array(&config, &config.arrays[i]);
    }
    config_free(&config);
    return 0;
}
