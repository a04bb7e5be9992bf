/* Computes over a span's rows, each by its own recipe. Loop thread only. */
#pragma once

#include "volume/span.h"

/* One row's part in a computation. Rows that are alike and adjacent in memory go together. */
struct recipe {
    unsigned inputs, outputs, kind;
    uint8_t from[MAX_COLUMNS], to[MAX_PARITY]; /* columns */
    const uint8_t *input[MAX_COLUMNS];
    uint8_t *output[MAX_PARITY];
};

enum device_use {
    DEVICE_NEVER,
    DEVICE_SAMPLED, /* as compute_run(), if the work covers the whole span */
    DEVICE_CHECKED, /* as compute_offer() */
};

struct cook {
    /* Adds inputs and outputs to an empty recipe. With no inputs, the row is left out. */
    void (*plan)(struct cook *cook, unsigned i, struct recipe *recipe);
    /* NULL: the outputs' columns are decoded from the inputs'. */
    void (*matrix)(struct cook *cook, const struct recipe *recipe, uint8_t *matrix);
    /* Gets the checksums of the row's inputs, then of its outputs. */
    void (*done)(struct cook *cook, unsigned i, const struct recipe *recipe, const uint64_t *sums);
    bool sums_only;
    enum device_use device;
};

void recipe_input(struct recipe *recipe, unsigned column, const uint8_t *bytes);
void recipe_output(struct recipe *recipe, unsigned column, uint8_t *bytes);
/* Returns as span.h does. */
int span_cook(struct span *span, struct cook *cook);
