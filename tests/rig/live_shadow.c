#include "tests/rig/live_shadow.h"

#include "runtime/util.h"
#include "tests/rig/sim.h"

#include <inttypes.h>

#define CROWD 5

struct version {
    struct version *next;
    unsigned applied; /* by client: the writes in flight that it includes */
    uint64_t died;    /* if not 0, only a read that began before then may give it */
    uint8_t bytes[];
};

struct shadow_block {
    struct version *versions;
    unsigned writers; /* by client */
    unsigned readers;
    uint64_t last_write;
};

struct shadow {
    size_t block_size;
    uint64_t block_count, clock;
    const struct access *writes[SHADOW_CLIENTS];
    struct shadow_block *blocks;
};

/* The part of an access that lies in one block. */
struct part {
    size_t in_block, in_access, length;
};

#define FOR_EACH_BLOCK(shadow, index, offset, length)                                              \
    for (uint64_t index = (offset) / (shadow)->block_size;                                         \
         (index) * (shadow)->block_size < (offset) + (length); (index)++)

static struct part part_of(const struct shadow *shadow, uint64_t index, uint64_t offset,
                           uint64_t length)
{
    uint64_t start = MAX(offset, index * shadow->block_size);
    uint64_t end = MIN(offset + length, (index + 1) * shadow->block_size);

    return (struct part){start % shadow->block_size, start - offset, end - start};
}

static struct version *version_new(const struct shadow *shadow)
{
    return must(calloc(1, sizeof(struct version) + shadow->block_size));
}

struct shadow *shadow_new(uint64_t size, size_t block_size, const uint8_t *bytes)
{
    struct shadow *shadow = NEW(struct shadow, 1);

    shadow->block_size = block_size;
    shadow->block_count = divide_up(size, block_size);
    shadow->blocks = NEW(struct shadow_block, shadow->block_count);
    FOR_EACH_BLOCK (shadow, index, 0, size) {
        struct part part = part_of(shadow, index, 0, size);

        shadow->blocks[index].versions = version_new(shadow);
        if (bytes)
            memcpy(shadow->blocks[index].versions->bytes, bytes + part.in_access, part.length);
    }
    return shadow;
}

void shadow_free(struct shadow *shadow)
{
    for (uint64_t index = 0; index < shadow->block_count; index++) {
        for (struct version *version = shadow->blocks[index].versions, *next; version;
             version = next) {
            next = version->next;
            free(version);
        }
    }
    free(shadow->blocks);
    free(shadow);
}

static unsigned count_living(const struct shadow_block *block)
{
    unsigned count = 0;

    for (const struct version *version = block->versions; version; version = version->next)
        count += !version->died;
    return count;
}

bool shadow_crowded(const struct shadow *shadow, uint64_t offset, uint64_t length)
{
    FOR_EACH_BLOCK (shadow, index, offset, length)
        if (count_living(&shadow->blocks[index]) > CROWD)
            return true;
    return false;
}

bool shadow_in_doubt(const struct shadow *shadow, uint64_t block)
{
    return count_living(&shadow->blocks[block]) > 1;
}

static bool has_mirror(const struct shadow *shadow, const struct version *first,
                       const struct version *version)
{
    for (const struct version *other = first; other; other = other->next)
        if (!other->died && other->applied == version->applied &&
            memcmp(other->bytes, version->bytes, shadow->block_size) == 0)
            return true;
    return false;
}

static void tidy(const struct shadow *shadow, struct shadow_block *block)
{
    for (struct version **link = &block->versions, *version; (version = *link);) {
        if (version->died ? !block->readers : has_mirror(shadow, version->next, version)) {
            *link = version->next;
            free(version);
        } else {
            link = &version->next;
        }
    }
}

/* Puts the result just after `from`, so that a walk along the list meets it too. */
static void apply(const struct shadow *shadow, uint64_t index, struct version *from,
                  const struct access *write)
{
    struct part part = part_of(shadow, index, write->offset, write->length);
    struct version *version = version_new(shadow);

    memcpy(version->bytes, from->bytes, shadow->block_size);
    if (write->bytes)
        memcpy(version->bytes + part.in_block, write->bytes + part.in_access, part.length);
    else
        memset(version->bytes + part.in_block, 0, part.length);
    version->applied = from->applied | 1U << write->client;
    version->next = from->next;
    from->next = version;
}

/* The writes in flight may take effect in any order. */
void shadow_begin_write(struct shadow *shadow, struct access *write)
{
    shadow->writes[write->client] = write;
    FOR_EACH_BLOCK (shadow, index, write->offset, write->length) {
        struct shadow_block *block = &shadow->blocks[index];

        block->writers |= 1U << write->client;
        for (struct version *version = block->versions; version; version = version->next)
            for (unsigned client = 0; client < SHADOW_CLIENTS && !version->died; client++)
                if (block->writers & ~version->applied & 1U << client)
                    apply(shadow, index, version, shadow->writes[client]);
        tidy(shadow, block);
    }
}

void shadow_end_write(struct shadow *shadow, const struct access *write, bool done)
{
    unsigned bit = 1U << write->client;

    shadow->clock++;
    FOR_EACH_BLOCK (shadow, index, write->offset, write->length) {
        struct shadow_block *block = &shadow->blocks[index];

        for (struct version *version = block->versions; version; version = version->next) {
            if (done && !version->died && !(version->applied & bit))
                version->died = shadow->clock;
            version->applied &= ~bit;
        }
        block->writers &= ~bit;
        block->last_write = shadow->clock;
        tidy(shadow, block);
    }
}

void shadow_begin_read(struct shadow *shadow, struct access *read)
{
    read->began = ++shadow->clock;
    FOR_EACH_BLOCK (shadow, index, read->offset, read->length)
        shadow->blocks[index].readers++;
}

static bool all_zero(const uint8_t *bytes, size_t length)
{
    return !bytes[0] && memcmp(bytes, bytes + 1, length - 1) == 0;
}

static bool matches(const struct version *version, struct part part, const uint8_t *bytes)
{
    if (!bytes)
        return all_zero(version->bytes + part.in_block, part.length);
    return memcmp(version->bytes + part.in_block, bytes + part.in_access, part.length) == 0;
}

static bool could_be(const struct shadow_block *block, struct part part, const uint8_t *bytes,
                     uint64_t since)
{
    for (const struct version *version = block->versions; version; version = version->next)
        if ((!version->died || version->died > since) && matches(version, part, bytes))
            return true;
    return false;
}

unsigned shadow_check(struct shadow *shadow, const struct access *read, const uint8_t *bytes,
                      uint64_t length, bool binding)
{
    unsigned settled = 0;

    shadow->clock++;
    FOR_EACH_BLOCK (shadow, index, read->offset, length) {
        struct shadow_block *block = &shadow->blocks[index];
        struct part part = part_of(shadow, index, read->offset, length);
        /* With no write beside it, it must also agree with the reads that were. */
        bool alone = binding && !block->writers && block->last_write < read->began;
        unsigned before = count_living(block);

        require(could_be(block, part, bytes, alone ? shadow->clock : read->began),
                "wrong bytes: client %u is given %s for block %" PRIu64
                ", which is none of its %u possible contents",
                read->client,
                !bytes                                          ? "a hole"
                : all_zero(bytes + part.in_access, part.length) ? "zeros"
                                                                : "data",
                index, before);
        if (!alone || before == 1)
            continue;
        for (struct version *version = block->versions; version; version = version->next)
            if (!version->died && !matches(version, part, bytes))
                version->died = shadow->clock;
        settled += count_living(block) == 1;
    }
    return settled;
}

void shadow_end_read(struct shadow *shadow, const struct access *read)
{
    FOR_EACH_BLOCK (shadow, index, read->offset, read->length) {
        shadow->blocks[index].readers--;
        tidy(shadow, &shadow->blocks[index]);
    }
}
