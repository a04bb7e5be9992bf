#include "journal/salvage.h"

#include "membership/access.h"
#include "membership/member.h"

#include <isa-l/erasure_code.h>
#include <xxhash.h>

#define TABLE_BYTES 32 /* ISA-L's, for each element of a matrix */

uint8_t *salvage_block(const struct salvage *salvage, unsigned column)
{
    return salvage->bytes + (size_t)column * salvage->array->label->block_size;
}

void salvage_begin(struct salvage *salvage, struct array *array, uint64_t row,
                   const struct block_record *record)
{
    *salvage = (struct salvage){.array = array, .row = row, .record = record};
    salvage->bytes = NEW(uint8_t, (size_t)array->columns * array->label->block_size);
    for (unsigned c = 0; c < array->columns; c++)
        salvage->known[c] = record[c].sum == array->zero_sum;
}

void salvage_end(struct salvage *salvage)
{
    free(salvage->bytes);
}

/* The block counts as zeros after its first `length` bytes. */
static bool read_block(struct salvage *salvage, unsigned column, struct disk *disk, uint64_t offset,
                       size_t length)
{
    struct arena *arena = salvage->array->env->metadata;
    size_t size = salvage->array->label->block_size;
    uint8_t *block = arena_take_surely(arena, size);
    bool matches = !length || !disk_read(disk, block, offset, round_up(length, PAGE_BYTES));

    if (matches) {
        memset(block + length, 0, size - length);
        matches = XXH3_64bits(block, size) == salvage->record[column].sum;
    }
    if (matches) {
        memcpy(salvage_block(salvage, column), block, size);
        salvage->known[column] = true;
    }
    arena_give(arena, block, size);
    return matches;
}

bool salvage_offer(struct salvage *salvage, unsigned column, struct disk *metadev, uint64_t offset)
{
    return read_block(salvage, column, metadev, offset, salvage->array->label->block_size);
}

static void read_in_place(void *arg, unsigned column)
{
    struct salvage *salvage = arg;
    const struct array *array = salvage->array;
    const struct member *member = member_at(array, salvage->row, column);

    salvage->in_place[column] =
        member_may_read(array, member) &&
        read_block(salvage, column, member->disk, member_offset(array, member, salvage->row),
                   member_bytes(array, member, salvage->row));
}

/* From the first k blocks that are known, which there must be. */
static void decode(struct salvage *salvage, unsigned column)
{
    const struct array *array = salvage->array;
    size_t size = array->label->block_size;
    uint8_t sources[MAX_DATA], matrix[MAX_DATA], tables[MAX_DATA * TABLE_BYTES];
    uint8_t *inputs[MAX_DATA], *output = salvage_block(salvage, column);

    for (unsigned c = 0, n = 0; n < array->k; c++)
        if (salvage->known[c]) {
            sources[n] = (uint8_t)c;
            inputs[n++] = salvage_block(salvage, c);
        }
    matrix_decode(array->k, sources, &(uint8_t){(uint8_t)column}, 1, matrix);
    ec_init_tables((int)array->k, 1, matrix, tables);
    ec_encode_data((int)size, (int)array->k, 1, tables, inputs, &output);
    salvage->known[column] = XXH3_64bits(output, size) == salvage->record[column].sum;
}

bool salvage_restore(struct salvage *salvage)
{
    const struct array *array = salvage->array;
    unsigned known = 0;

    parallel(array->loop, array->columns, read_in_place, salvage);
    for (unsigned c = 0; c < array->columns; c++)
        known += salvage->known[c];
    for (unsigned c = 0; known >= array->k && c < array->columns; c++)
        if (!salvage->known[c])
            decode(salvage, c);
    return !memchr(salvage->known, false, array->columns);
}

void salvage_write(struct array *array, const uint8_t *bytes, size_t length, struct disk *disk,
                   uint64_t offset, int *fault)
{
    uint8_t *loan = memcpy(arena_take_surely(array->env->metadata, length), bytes, length);
    int result = disk_write(disk, loan, offset, length);

    arena_give(array->env->metadata, loan, length);
    if (result)
        *fault = result;
}
