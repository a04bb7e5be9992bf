#include "engine/check.h"

#include "runtime/util.h"

/* Takes one digit, below `limit`, off a random number. A plan needs far fewer than its 64 bits. */
static size_t pick(uint64_t *random, size_t limit)
{
    size_t digit = *random % limit;

    *random /= limit;
    return digit;
}

static struct check_part *add_part(struct check *check, size_t block_size, size_t rows)
{
    struct check_part *part = &check->parts[check->count++];

    work_begin(&part->work, block_size, rows, true);
    return part;
}

static void allocate_sums(struct work *work)
{
    work->sums = NEW(uint64_t, work_columns(work) * work->rows);
}

/* Hashes `column` of `done` from `row` on, and expects the device's checksums. */
static void add_column(struct check_part *part, const struct work *done, size_t column, size_t row)
{
    const uint8_t *bytes =
        column < done->inputs ? done->input[column] : done->output[column - done->inputs];

    part->expected[part->work.inputs] = done->sums + column * done->rows + row;
    part->work.input[part->work.inputs++] = bytes + row * done->block_size;
}

/* Recomputes `count` outputs of `done` from `row` on, and expects the device's checksums. */
static void add_product(struct check_part *part, const struct work *done, size_t first,
                        size_t count, size_t row)
{
    part->work.sources = done->sources;
    part->work.outputs = count;
    memcpy(part->work.matrix, done->matrix + first * done->sources, count * done->sources);
    for (size_t o = 0; o < count; o++)
        part->expected[part->work.inputs + o] =
            done->sums + (done->inputs + first + o) * done->rows + row;
}

static void plan_all(struct check *check, const struct work *done)
{
    struct check_part *part = add_part(check, done->block_size, done->rows);

    for (size_t c = 0; c < done->inputs; c++)
        add_column(part, done, c, 0);
    add_product(part, done, 0, done->outputs, 0);
    allocate_sums(&part->work);
    if (done->sums_only || !done->outputs)
        return;

    /* Right checksums do not show that the bytes came back right. */
    part = add_part(check, done->block_size, done->rows);
    for (size_t c = done->inputs; c < work_columns(done); c++)
        add_column(part, done, c, 0);
    allocate_sums(&part->work);
}

/* The same range of every output. The device's bytes go in as extra inputs, so that comparing two
 * of the CPU's own checksums compares the bytes. */
static void plan_slice(struct check *check, const struct work *done, uint64_t *random)
{
    size_t lines = work_column_bytes(done) / LINE_BYTES, count = divide_up(lines, CHECK_ONE_IN);
    size_t offset = MIN(pick(random, divide_up(lines, count)) * count, lines - count) * LINE_BYTES;
    struct check_part *part = add_part(check, count * LINE_BYTES, 1);
    struct work *work = &part->work;

    work->sources = done->sources;
    work->outputs = done->outputs;
    work->inputs = done->sources + done->outputs;
    memcpy(work->matrix, done->matrix, (size_t)done->outputs * done->sources);
    allocate_sums(work);
    memset(part->expected, 0, work->inputs * sizeof *part->expected);
    for (size_t s = 0; s < done->sources; s++)
        work->input[s] = done->input[s] + offset;
    for (size_t o = 0; o < done->outputs; o++) {
        work->input[done->sources + o] = done->output[o] + offset;
        part->expected[work->inputs + o] = work->sums + done->sources + o;
    }
}

/* With only checksums to go by, the least that can be recomputed is a whole block. */
static void plan_blocks(struct check *check, const struct work *done, uint64_t *random)
{
    size_t rows = divide_up(done->rows, CHECK_ONE_IN), row = pick(random, done->rows - rows + 1);
    struct check_part *part = add_part(check, done->block_size, rows);

    for (size_t s = 0; s < done->sources; s++)
        add_column(part, done, s, row);
    add_product(part, done, pick(random, done->outputs), 1, row);
    allocate_sums(&part->work);
}

static void plan_sums(struct check *check, const struct work *done, uint64_t *random)
{
    size_t columns = done->sums_only ? done->inputs : work_columns(done);
    size_t rows = MAX(columns * done->rows / CHECK_ONE_IN, 1);
    struct check_part *part = add_part(check, done->block_size, rows);
    size_t column = pick(random, columns);

    add_column(part, done, column, pick(random, done->rows - rows + 1));
    allocate_sums(&part->work);
}

void check_plan(struct check *check, const struct work *done, enum verify_level verify_level,
                uint64_t random)
{
    check->count = 0;
    if (verify_level != CHECK_SAMPLE) {
        plan_all(check, done);
        for (unsigned p = 0; p < check->count; p++)
            check->parts[p].work.audit = verify_level == CHECK_AUDIT;
        return;
    }
    if (done->outputs && done->sums_only)
        plan_blocks(check, done, &random);
    else if (done->outputs)
        plan_slice(check, done, &random);
    plan_sums(check, done, &random);
}

bool check_finish(struct check *check)
{
    bool agree = true;

    for (unsigned p = 0; p < check->count; p++) {
        const struct check_part *part = &check->parts[p];
        const struct work *work = &part->work;

        for (size_t c = 0; c < work_columns(work); c++)
            if (part->expected[c] && memcmp(part->expected[c], work->sums + c * work->rows,
                                            work->rows * sizeof *work->sums) != 0)
                agree = false;
        free(work->sums);
    }
    return agree;
}
