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
 * - Buffers need no alignment, and are not kept once the call is done. One that is written must
 *   overlap no other.
 * - It blocks until it is done, unless its name has "submit" in it. Running out of heap aborts.
 * - One thread at a time may use a codec. Codecs are independent of each other. One that has a
 *   device also has a thread of its own, so it cannot be used in the child of a fork().
 *
 * No single fault on a device reaches the caller. The device does all its work twice, from separate
 * uploads, and hashes the outputs that it delivered; the CPU recomputes a sample besides. If the
 * device fails or hangs, or anything differs, the CPU finishes that call and does all later ones.
 * The call succeeds with right results, and gpuraid_fault() says what happened. A device never
 * writes to the caller's memory, so one that wakes from a hang can spoil nothing.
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
#define GPURAID_MAX_PENDING 16

struct gpuraid;

/*
 * Opens a codec, with 1 <= k <= GPURAID_MAX_DATA and 1 <= m <= GPURAID_MAX_PARITY. `engine` is
 *
 *     "cpu"         the calling thread
 *     "gpu"         the first GPU that works
 *     "auto"        that GPU or the CPU, whichever has been faster for calls of the same kind and
 *                   size. Calls with under 256 KiB of input stay on the calling thread.
 *     "opencl:P.D"  device D of OpenCL platform P, both from 0, of any type
 *
 * -ENODEV if there is no such device; -EIO if it cannot be set up or fails a known-answer test.
 * "auto" then uses the CPU instead. Only this call waits for good if a driver hangs.
 */
int gpuraid_open(struct gpuraid **codec, unsigned k, unsigned m, const char *engine);

/* Waits for every submitted call, and frees the codec and its buffers. NULL is allowed. */
void gpuraid_close(struct gpuraid *codec);

/* The name of the codec's device, even if "auto" gives it no calls, or "cpu" if there is none or
 * it has been given up. NULL for a NULL codec. Valid until it is closed. */
const char *gpuraid_engine(const struct gpuraid *codec);

/* Why the codec has given up its device, as a phrase for a log; NULL if it has not, or for a NULL
 * codec. Valid until it is closed. */
const char *gpuraid_fault(const struct gpuraid *codec);

/* A device has hung once it has been waited for, and has finished nothing, for `milliseconds`,
 * which is at least 1. The default is 30,000. */
int gpuraid_set_timeout(struct gpuraid *codec, unsigned milliseconds);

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

/*
 * Stores in `buffer` the address of `bytes` of memory, at least 1, that the codec's device can read
 * directly. It starts on a multiple of 4096, suits O_DIRECT, and holds anything. -ENOMEM if there
 * is no memory. Getting it is slow, so keep it for many calls.
 *
 * A call whose inputs each lie within such a buffer of the same codec saves a copy of them. Outputs
 * may be anywhere, since they are always copied, once they have been checked. If there is no
 * device, or it cannot pin so much, this gives ordinary memory. A buffer outlives a fault of the
 * device.
 */
int gpuraid_alloc(struct gpuraid *codec, void **buffer, size_t bytes);

/* Waits for every submitted call, and frees `buffer`, which may be NULL. -EINVAL if gpuraid_alloc()
 * did not give it for this codec. A device that has hung keeps the memory until it wakes. */
int gpuraid_free(struct gpuraid *codec, void *buffer);

/*
 * These start the call of the same name, and store a `ticket` for gpuraid_wait(). Until then, do
 * not change the call's inputs, and do not use its outputs, not even in another call. The arrays of
 * pointers and `lost` are not kept.
 *
 * A call that the CPU takes is done before this returns. With GPURAID_MAX_PENDING calls on the
 * device, this first waits for the oldest. To keep a device's link full, have four or more calls
 * pending, each with several MiB of input that lies end to end in a buffer from gpuraid_alloc().
 */
int gpuraid_submit_encode(struct gpuraid *codec, const void *const *data, void *const *parity,
                          size_t bytes, uint64_t *ticket);
int gpuraid_submit_decode(struct gpuraid *codec, void *const *columns, const unsigned *lost,
                          unsigned count, size_t bytes, uint64_t *ticket);
int gpuraid_submit_checksum(struct gpuraid *codec, const void *blocks, size_t block_size,
                            size_t count, uint64_t *sums, uint64_t *ticket);

/* Returns once the call with that `ticket`, and every call submitted before it, is done. Tickets
 * count from 1, and may be waited for again; 0 waits for nothing. -EINVAL for one not yet given. */
int gpuraid_wait(struct gpuraid *codec, uint64_t ticket);

#ifdef __cplusplus
}
#endif

#endif
