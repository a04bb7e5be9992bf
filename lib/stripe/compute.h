/* Computes over a request's rows, each by its own coding operation. Loop thread only. */
#pragma once

#include "stripe/stripe.h"

/* One row's part in a computation. Rows that are alike and adjacent in memory go together. */
struct coding {
    unsigned inputs, outputs;
    unsigned sources; /* the inputs that came before the outputs; later ones are only hashed */
    unsigned kind;    /* for the caller: rows of different kinds never go together */
    bool sums_only;   /* the outputs are hashed, but not stored */
    uint8_t from[MAX_COLUMNS], to[MAX_PARITY]; /* columns */
    const uint8_t *input[MAX_COLUMNS];
    uint8_t *output[MAX_PARITY];
};

enum device_use {
    DEVICE_NEVER,
    DEVICE_OF_SLOT,    /* a job's work goes to its slot's engine, unless it is a small part; a
                          client's is treated like the next */
    DEVICE_IF_IT_PAYS, /* as compute_offer() */
};

struct computation {
    /* Adds inputs and outputs to an empty coding operation. With no inputs, the row is left out. */
    void (*plan)(struct computation *computation, unsigned i, struct coding *coding);
    /* NULL: the outputs' columns are decoded from the inputs'. */
    void (*matrix)(struct computation *computation, const struct coding *coding, uint8_t *matrix);
    /* Gets the checksums of the row's inputs, then of its outputs. */
    void (*done)(struct computation *computation, unsigned i, const struct coding *coding,
                 const uint64_t *sums);
    /* May be NULL. Follows `done` for rows that a device has computed together, with their
     * checksums by column and then by row. */
    int (*confirm)(struct computation *computation, unsigned first, unsigned rows,
                   const struct coding *coding, const uint64_t *sums);
    enum device_use device;
};

void coding_input(struct coding *coding, unsigned column, const uint8_t *bytes);
void coding_output(struct coding *coding, unsigned column, uint8_t *bytes);
/* Decodes the outputs from the sources, and gives the checksums by column and then by row. */
void coding_run_on_cpu(struct stripe *stripe, const struct coding *coding, unsigned rows,
                       uint64_t *sums);

/* Returns as stripe.h says. */
int stripe_compute(struct stripe *stripe, struct computation *computation);
