/*
 * How "auto" chooses between a device and the CPU. Nothing here is tuned to a card.
 *
 * Calls that are alike share an account, in nanoseconds of the caller's time. A call on the device
 * adds what it saved beside the CPU, or takes off what it lost. A call on the CPU adds a hundredth
 * of its time. The device gets a call only while the account can pay for it. So a faster device
 * keeps the work, and a slower one is tried just often enough to cost a hundredth of the time.
 */
#pragma once

#include "codec/call.h"

/* With less input, the CPU is done in about the time that it takes to wake a thread and reach a
 * device. Such calls have no account, which spares them even the reading of a clock. */
#define ACCOUNT_LEAST_BYTES (256 * KIB)
#define ACCOUNT_SIZES 12 /* powers of two; the last takes all that are larger */

struct account {
    double balance;
    /* Nanoseconds for a byte of a column; 0 until measured. The device's is of its latest call. */
    double cpu_cost, device_cost;
    unsigned pending; /* calls that the device has now */
    unsigned streak;  /* calls that it has been given since the CPU had one */
};

/* All zeros to begin with. */
struct accounts {
    /* By outputs, with one more for updates; by size; whether direct; whether submitted. */
    struct account of[MAX_PARITY + 2][ACCOUNT_SIZES][2][2];
};

static inline bool call_has_account(const struct call *call)
{
    return call->bytes * call->work.inputs >= ACCOUNT_LEAST_BYTES;
}

/* `submitted` means that the caller goes on meanwhile, and waits later. */
struct account *account_of(struct accounts *accounts, const struct call *call, bool submitted);
/* How many of the call's bytes the device is to have: none, all, or at its first trial a small
 * part. Unless it is none, account_note_device() must follow. */
size_t account_share(struct account *account, const struct call *call);

/* These say for how long a call held its caller up. */
void account_note_cpu(struct account *account, const struct call *call, int64_t time);
void account_note_device(struct account *account, const struct call *call, int64_t time);
