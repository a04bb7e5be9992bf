#include "tests/unit/computing.h"

static uint8_t widest[MAX_PARITY][MAX_DATA];

static int set_up(void **state)
{
    (void)state;
    for (unsigned r = 0; r < MAX_PARITY; r++)
        for (unsigned c = 0; c < MAX_DATA; c++)
            widest[r][c] = reference_element(r, c);
    return 0;
}

static void encoding_follows_the_definition(void **state)
{
    uint8_t matrix[MAX_PARITY * MAX_DATA];

    (void)state;
    for (size_t k = 1; k <= MAX_DATA; k++) {
        for (size_t m = 1; m <= MAX_PARITY; m++) {
            matrix_encode(k, m, matrix);
            for (size_t r = 0; r < m; r++)
                assert_memory_equal(matrix + r * k, widest[r], k);
        }
    }
}

/* Gaussian elimination, with rows scaled rather than divided. */
static bool invertible(const uint8_t *rows, const uint8_t *columns, unsigned size)
{
    uint8_t square[MAX_PARITY][MAX_PARITY];
    bool used[MAX_PARITY] = {false};

    for (unsigned r = 0; r < size; r++)
        for (unsigned c = 0; c < size; c++)
            square[r][c] = widest[rows[r]][columns[c]];
    for (unsigned c = 0; c < size; c++) {
        unsigned pivot = 0;

        while (pivot < size && (used[pivot] || !square[pivot][c]))
            pivot++;
        if (pivot == size)
            return false;
        used[pivot] = true;
        for (unsigned r = 0; r < size; r++)
            for (unsigned i = c + 1; i < size && !used[r]; i++)
                square[r][i] = reference_times(square[r][i], square[pivot][c]) ^
                               reference_times(square[pivot][i], square[r][c]);
    }
    return true;
}

static void every_two_by_two_submatrix_is_invertible(void **state)
{
    (void)state;
    assert_false(invertible((uint8_t[]){2, 3}, (uint8_t[]){5, 5}, 2));
    for (uint8_t r = 0; r < MAX_PARITY; r++)
        for (uint8_t s = 0; s < r; s++)
            for (uint8_t c = 0; c < MAX_DATA; c++)
                for (uint8_t d = 0; d < c; d++)
                    assert_true(invertible((uint8_t[]){r, s}, (uint8_t[]){c, d}, 2));
}

static void random_submatrices_are_invertible(void **state)
{
    uint8_t rows[MAX_PARITY], columns[MAX_DATA];
    uint64_t seed = 1;

    (void)state;
    for (unsigned round = 0; round < 8000; round++) {
        shuffle(rows, MAX_PARITY, &seed);
        shuffle(columns, MAX_DATA, &seed);
        assert_true(invertible(rows, columns, 1 + round % MAX_PARITY));
    }
}

/* Adds `factor` times the way that `column` is made from the data. */
static void add_column(uint8_t *sum, unsigned k, uint8_t factor, unsigned column)
{
    for (unsigned c = 0; c < k; c++)
        sum[c] ^= reference_times(factor, column < k ? c == column : widest[column - k][c]);
}

static void any_sources_in_any_order_make_any_target(void **state)
{
    static const uint8_t zeros[MAX_DATA];
    uint8_t sources[MAX_COLUMNS], targets[MAX_COLUMNS], matrix[MAX_PARITY * MAX_DATA];
    uint64_t seed = 2;

    (void)state;
    for (unsigned round = 0; round < 2 * MAX_DATA; round++) {
        unsigned k = 1 + round % MAX_DATA;
        unsigned m = round < MAX_DATA ? MAX_PARITY : 1 + next_random(&seed) % MAX_PARITY;

        shuffle(sources, k + m, &seed);
        shuffle(targets, k + m, &seed);
        matrix_decode(k, sources, targets, m, matrix);
        for (unsigned t = 0; t < m; t++) {
            uint8_t sum[MAX_DATA] = {0};

            add_column(sum, k, 1, targets[t]);
            for (unsigned s = 0; s < k; s++)
                add_column(sum, k, matrix[t * k + s], sources[s]);
            assert_memory_equal(sum, zeros, k);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(encoding_follows_the_definition),
        cmocka_unit_test(every_two_by_two_submatrix_is_invertible),
        cmocka_unit_test(random_submatrices_are_invertible),
        cmocka_unit_test(any_sources_in_any_order_make_any_target),
    };

    return cmocka_run_group_tests(tests, set_up, NULL);
}
