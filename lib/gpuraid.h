/*
 * libgpuraid: Reed-Solomon parity and block checksums, on an OpenCL device or the CPU.
 *
 * A codec protects k data columns with m parity columns, so that any k give back the rest. Columns
 * 0 to k-1 are data, and k to k+m-1 are parity. The first parity is XOR, and the second is the Q of
 * RAID 6. Every engine gives identical bytes.
 *
 * For every call:
 * - One that returns int gives 0 or a negative errno value, and has written nothing if it fails.
 *   -EINVAL means a NULL pointer, or a number outside the range stated for it.
 * - Buffers need no alignment, and are not kept. One that is written must overlap no other.
 * - It blocks until it is done. That is for good if a driver hangs, because OpenCL cannot take back
 *   a call, and the library starts no thread to make one. Running out of heap aborts.
 * - One thread at a time may use a codec. Codecs are independent of each other.
 *
 * No single fault on a device reaches the caller. The device does all its work twice, from separate
 * uploads, and hashes the outputs that it delivered; the CPU recomputes a sample besides. If the
 * device fails or anything differs, the CPU finishes that call and does all later ones. The call
 * succeeds with right results, and gpuraid_fault() says what happened.
 */
#ifndef GPURAID_H
#define GPURAID_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GPURAID_MAX_DATA 128
#define GPURAID_MAX_PARITY 16

struct gpuraid;

/*
 * Opens a codec, with 1 <= k <= GPURAID_MAX_DATA and 1 <= m <= GPURAID_MAX_PARITY. `engine` is
 *
 *     "cpu"         the calling thread
 *     "gpu"         the first GPU that works
 *     "auto"        the same, or the CPU if there is none
 *     "opencl:P.D"  device D of OpenCL platform P, both from 0, of any type
 *
 * -ENODEV if there is no such device; -EIO if it cannot be set up or fails a known-answer test.
 */
int gpuraid_open(struct gpuraid **codec, unsigned k, unsigned m, const char *engine);

/* Frees the codec. NULL is allowed. */
void gpuraid_close(struct gpuraid *codec);

/* The name of the device in use, or "cpu"; NULL for a NULL codec. Valid until it is closed. */
const char *gpuraid_engine(const struct gpuraid *codec);

/* Why the codec has given up its device, as a phrase for a log; NULL if it has not, or for a NULL
 * codec. Valid until it is closed. */
const char *gpuraid_fault(const struct gpuraid *codec);

/* Writes the m `parity` columns from the k `data` columns. Each is `bytes` long, which may be 0. */
int gpuraid_encode(struct gpuraid *codec, const void *const *data, void *const *parity,
                   size_t bytes);

/*
 * Of the k+m `columns`, each `bytes` long, restores the `count` whose distinct numbers are in
 * `lost`, and writes no other. A lost column that is not wanted may be NULL, and so may `lost` if
 * `count` is 0. The others are taken to be right: find damage with gpuraid_checksum(). -ERANGE if
 * `count` is more than m.
 */
int gpuraid_decode(struct gpuraid *codec, void *const *columns, const unsigned *lost,
                   unsigned count, size_t bytes);

/* Brings `bytes` of each of the m `parity` columns up to date, given that the same range of data
 * column `column` (less than k) has changed from `before` to `after`. */
int gpuraid_update(struct gpuraid *codec, unsigned column, const void *before, const void *after,
                   void *const *parity, size_t bytes);

/* Stores in `sums` the XXH3-64, with seed 0, of each of `count` blocks that lie end to end.
 * `block_size` is a power of two from 4 KiB to 1 MiB. */
int gpuraid_checksum(struct gpuraid *codec, const void *blocks, size_t block_size, size_t count,
                     uint64_t *sums);

#ifdef __cplusplus
}
#endif

#endif
