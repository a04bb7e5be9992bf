/* Reads a label, and checks that every place which it describes can exist. Any thread. */
#pragma once

#include "format/label.h"

/* Sets `*label` only when it is valid, and then its fields are in range. */
enum label_verdict label_decode(const uint8_t *bytes, size_t length, struct label **label);
