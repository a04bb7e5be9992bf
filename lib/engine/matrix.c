/*
 * The field is GF(2^8) modulo x^8 + x^4 + x^3 + x^2 + 1 (0x11d), which is ISA-L's. Addition is XOR,
 * and the powers of 2 are all 255 non-zero elements.
 *
 * Any k of the k+m columns give back the rest if and only if every square submatrix of the encoding
 * matrix A is invertible. A Cauchy matrix, 1 / (x[c] + y[r]) with all x and y distinct, has that
 * property: each square submatrix is again Cauchy, and its determinant is a product of terms x[i] +
 * x[j] and y[i] + y[j] over a product of terms x[i] + y[j], none of them zero. A row of ones may be
 * added (it is the row for y at infinity), and a row may be scaled by a non-zero factor.
 *
 * Take x[c] = 2^-c. The row of ones is parity 0, and y = 0 gives 2^c for parity 1: the P and Q of
 * RAID 6. Parity r >= 2 has y = 2^(r-1), scaled so that it starts with 1:
 *
 *     A[r][c] = (1 + y) / (2^-c + y)
 *
 * The x are 2^0 and 2^254 down to 2^(256-k), and the y go up to 2^(m-2), so they are distinct while
 * k + m <= 257. No element depends on k or m, so a wider code extends a narrower one.
 */
#include "engine/matrix.h"

#include <assert.h>
#include <isa-l/erasure_code.h>
#include <stdbool.h>
#include <stddef.h>

_Static_assert(MAX_COLUMNS <= 257, "the Cauchy construction needs distinct elements");

static void parity_row(unsigned k, unsigned parity, uint8_t *row)
{
    uint8_t half = gf_inv(2), x = 1, y = parity < 2 ? 0 : 2;

    for (unsigned r = 2; r < parity; r++)
        y = gf_mul(y, 2);
    for (unsigned c = 0; c < k; c++, x = gf_mul(x, half))
        row[c] = parity == 0 ? 1 : gf_mul(1 ^ y, gf_inv(x ^ y));
}

void matrix_encode(unsigned k, unsigned m, uint8_t *matrix)
{
    for (unsigned r = 0; r < m; r++)
        parity_row(k, r, matrix + (size_t)r * k);
}

/*
 * The sources are the data S and the parities P. As many data columns as there are parities, D, are
 * absent. From p = A[P][S] s + A[P][D] d follows d = B (p + A[P][S] s), where B inverts A[P][D]. A
 * target is a row t times the data, so with w = t[D] B it is
 *
 *     t[S] s + t[D] d = (t[S] + w A[P][S]) s + w p
 *
 * and nothing larger than m by m is ever inverted.
 */
struct erasure {
    unsigned count;
    uint8_t absent[MAX_PARITY];               /* D */
    uint8_t parity[MAX_PARITY][MAX_DATA];     /* A[P] */
    uint8_t inverse[MAX_PARITY * MAX_PARITY]; /* B */
};

static void solve(struct erasure *erasure, unsigned k, const uint8_t *sources)
{
    bool present[MAX_DATA] = {false};
    uint8_t square[MAX_PARITY * MAX_PARITY];
    unsigned count = 0;

    for (unsigned s = 0; s < k; s++) {
        if (sources[s] < k)
            present[sources[s]] = true;
        else
            parity_row(k, sources[s] - k, erasure->parity[erasure->count++]);
    }
    for (unsigned c = 0; c < k; c++)
        if (!present[c])
            erasure->absent[count++] = c;
    assert(count == erasure->count);
    for (unsigned p = 0; p < count; p++)
        for (unsigned d = 0; d < count; d++)
            square[p * count + d] = erasure->parity[p][erasure->absent[d]];

    int singular = gf_invert_matrix(square, erasure->inverse, (int)count);

    assert(!singular);
}

static void decode_row(const struct erasure *erasure, unsigned k, const uint8_t *sources,
                       unsigned target, uint8_t *row)
{
    uint8_t t[MAX_DATA] = {0}, w[MAX_PARITY] = {0};
    unsigned count = erasure->count;

    if (target < k)
        t[target] = 1;
    else
        parity_row(k, target - k, t);
    for (unsigned p = 0; p < count; p++)
        for (unsigned d = 0; d < count; d++)
            w[p] ^= gf_mul(t[erasure->absent[d]], erasure->inverse[d * count + p]);
    for (unsigned p = 0; p < count; p++)
        for (unsigned c = 0; c < k; c++)
            t[c] ^= gf_mul(w[p], erasure->parity[p][c]);
    for (unsigned s = 0, p = 0; s < k; s++)
        row[s] = sources[s] < k ? t[sources[s]] : w[p++];
}

void matrix_decode(unsigned k, const uint8_t *sources, const uint8_t *targets, unsigned count,
                   uint8_t *matrix)
{
    struct erasure erasure = {0};

    solve(&erasure, k, sources);
    for (unsigned i = 0; i < count; i++)
        decode_row(&erasure, k, sources, targets[i], matrix + (size_t)i * k);
}
