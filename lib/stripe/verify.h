/* The second half of stripe_read(). */
#pragma once

#include "stripe/read.h"

/* Compares the checksums of the cells that have been read with their records. */
int stripe_verify(struct stripe *stripe, enum also also);
