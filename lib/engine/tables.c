#include "engine/tables.h"

#include <isa-l/erasure_code.h>
#include <pthread.h>
#include <xxhash.h>

/* A volume's small writes use a matrix for each data column, so one entry would not do. */
#define CACHE_ENTRIES 32

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t cache_key;

uint8_t *tables_in(struct tables *kept, unsigned sources, unsigned outputs, const uint8_t *matrix)
{
    size_t elements = (size_t)sources * outputs;

    if (kept->sources != sources || kept->outputs != outputs ||
        memcmp(kept->matrix, matrix, elements) != 0) {
        kept->sources = sources;
        kept->outputs = outputs;
        memcpy(kept->matrix, matrix, elements);
        ec_init_tables((int)sources, (int)outputs, kept->matrix, kept->bytes);
    }
    return kept->bytes;
}

static void make_key(void)
{
    if (pthread_key_create(&cache_key, free))
        abort();
}

/* It is not zeroed, so the room that only large matrices need costs no memory until one comes. */
static struct tables *cache_of_thread(void)
{
    pthread_once(&key_once, make_key);

    struct tables *cache = pthread_getspecific(cache_key);

    if (cache)
        return cache;
    cache = must(malloc(CACHE_ENTRIES * sizeof *cache));
    for (size_t i = 0; i < CACHE_ENTRIES; i++)
        cache[i].sources = 0;
    if (pthread_setspecific(cache_key, cache))
        abort();
    return cache;
}

uint8_t *tables_of_work(const struct work *work)
{
    size_t entry = XXH3_64bits(work->matrix, (size_t)work->sources * work->outputs) % CACHE_ENTRIES;

    return tables_in(cache_of_thread() + entry, work->sources, work->outputs, work->matrix);
}
