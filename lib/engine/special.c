#include "engine/special.h"

#include "engine/kernels.h"
#include "engine/selftest.h"
#include "runtime/aside.h"
#include "runtime/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#define ENTRIES 32
/* A work-item keeps a word of every source in registers, of which a GPU gives it 128 or so. */
#define SOURCE_BYTES 384

enum progress {
    PROGRESS_NONE,
    PROGRESS_BUILDING, /* the builder's thread owns the entry */
    PROGRESS_READY,
    PROGRESS_FAILED,
};

struct entry {
    unsigned sources, outputs;
    uint8_t matrix[MAX_PARITY * MAX_DATA];
    uint64_t bytes, last_use;
    _Atomic enum progress progress;
    struct multiplier multiplier;
};

struct specials {
    struct device *device;
    uint64_t after_bytes, uses;
    struct entry entries[ENTRIES];
    struct entry *in_hand; /* the builder's; NULL if there is no thread to join */
    pthread_t builder;
    atomic_bool building, caught;
};

static void write_output(FILE *text, const uint8_t *row, unsigned sources, unsigned output)
{
    bool begun = false;

    for (int bit = 7; bit >= 0; bit--) {
        if (begun)
            fputs(" TWICE", text);
        for (unsigned s = 0; s < sources; s++) {
            if (!(row[s] >> bit & 1))
                continue;
            fprintf(text, " ADD(%u)", s);
            begun = true;
        }
    }
    fprintf(text, " STORE(%u)", output);
}

/* What kernels/special.cl needs defined. The caller frees it. */
static char *write_steps(const struct work *work, size_t word_bytes)
{
    char *steps = NULL;
    size_t length;
    FILE *text = must(open_memstream(&steps, &length));

    fprintf(text, "#define WORD uint%s\n#define STEPS",
            word_bytes == 16 ? "4" : (word_bytes == 8 ? "2" : ""));
    for (unsigned s = 0; s < work->sources; s++)
        fprintf(text, " LOAD(%u)", s);
    for (unsigned o = 0; o < work->outputs; o++)
        write_output(text, work->matrix + (size_t)o * work->sources, work->sources, o);
    fputc('\n', text);
    fclose(text);
    return must(steps);
}

int special_build(struct device *device, const struct work *work, struct multiplier *built,
                  struct error *error)
{
    cl_int status;

    *built = (struct multiplier){.word_bytes = 16, .special = true};
    while (built->word_bytes > 4 && built->word_bytes * work->sources > SOURCE_BYTES)
        built->word_bytes /= 2;

    char *steps = write_steps(work, built->word_bytes);
    cl_program program = device_build(device, (const char *[]){steps, special_source}, 2, error);

    free(steps);
    if (!program)
        return -EIO;
    built->kernel = clCreateKernel(program, "multiply", &status);
    clReleaseProgram(program);
    if (status) {
        device_fail(error, "load a kernel", status);
        return -EIO;
    }

    /* Some drivers finish compiling only at the first launch, which is thus made here too. */
    int result = selftest_multiplier(device, built, work, error);

    if (result)
        clReleaseKernel(built->kernel);
    return result;
}

static void build(void *arg)
{
    struct specials *specials = arg;
    struct entry *entry = specials->in_hand;
    struct work work = {.sources = entry->sources, .outputs = entry->outputs};
    struct error error;
    struct device *twin = device_twin(specials->device, &error);
    int result = -EIO;

    memcpy(work.matrix, entry->matrix, sizeof work.matrix);
    if (twin) {
        result = special_build(twin, &work, &entry->multiplier, &error);
        device_close(twin);
    }
    if (result)
        log_line(LOG_WARNING, "engine %s has no kernel made for a %u by %u matrix: %s",
                 specials->device->info.name, work.outputs, work.sources, error.text);
    if (result == -EILSEQ)
        specials->caught = true;
    entry->progress = result ? PROGRESS_FAILED : PROGRESS_READY;
    specials->building = false;
}

static void *builder_main(void *specials)
{
    call_into_driver(build, specials);
    return NULL;
}

static void join_builder(struct specials *specials)
{
    if (specials->in_hand)
        pthread_join(specials->builder, NULL);
    specials->in_hand = NULL;
}

static void start_builder(struct specials *specials, struct entry *entry)
{
    join_builder(specials);
    specials->in_hand = entry;
    specials->building = true;
    entry->progress = PROGRESS_BUILDING;
    if (!pthread_create(&specials->builder, NULL, builder_main, specials))
        return;
    entry->progress = PROGRESS_FAILED;
    specials->building = false;
    specials->in_hand = NULL;
}

/* The driver keeps a kernel for as long as commands in flight need it. */
static void forget(struct entry *entry)
{
    if (entry->progress == PROGRESS_READY)
        clReleaseKernel(entry->multiplier.kernel);
    entry->progress = PROGRESS_NONE;
    entry->bytes = 0;
}

/* Makes one if need be, in place of the least recently used. */
static struct entry *find(struct specials *specials, const struct work *work)
{
    size_t bytes = (size_t)work->sources * work->outputs;
    struct entry *oldest = specials->entries + (specials->entries[0].progress == PROGRESS_BUILDING);

    for (struct entry *entry = specials->entries; entry < specials->entries + ENTRIES; entry++) {
        if (entry->sources == work->sources && entry->outputs == work->outputs &&
            memcmp(entry->matrix, work->matrix, bytes) == 0)
            return entry;
        if (entry->last_use < oldest->last_use && entry->progress != PROGRESS_BUILDING)
            oldest = entry;
    }
    forget(oldest);
    oldest->sources = work->sources;
    oldest->outputs = work->outputs;
    memcpy(oldest->matrix, work->matrix, bytes);
    return oldest;
}

struct specials *specials_new(struct device *device, uint64_t after_bytes)
{
    struct specials *specials = NEW(struct specials, 1);

    specials->device = device;
    specials->after_bytes = after_bytes;
    return specials;
}

const struct multiplier *specials_choose(struct specials *specials, const struct work *work)
{
    /* An audit by other code than made the outputs also finds what the compiler got wrong. A
     * client's work is too small to repay the compiler's seconds. */
    if (!work->outputs || work->audit || work->patience || !specials->after_bytes)
        return &specials->device->general;

    struct entry *entry = find(specials, work);

    entry->last_use = ++specials->uses;
    entry->bytes += work_input_bytes(work);
    if (entry->progress == PROGRESS_READY)
        return &entry->multiplier;
    if (entry->progress == PROGRESS_NONE && entry->bytes >= specials->after_bytes &&
        !specials->building)
        start_builder(specials, entry);
    return &specials->device->general;
}

bool specials_building(const struct specials *specials)
{
    return specials->building;
}

bool specials_caught(const struct specials *specials)
{
    return specials->caught;
}

void specials_free(struct specials *specials)
{
    join_builder(specials);
    for (unsigned i = 0; i < ENTRIES; i++)
        forget(&specials->entries[i]);
    free(specials);
}
