/* The mistakes in a member's NBD URI that show without a network. libnbd would report them only as
 * a member that is missing. Any thread. */
#pragma once

#include "daemon/config.h"

/* Whether it starts like a URI, so that it cannot be meant for a relative path. */
bool looks_like_uri(const char *value);
/* What it must be instead, or NULL if nothing is amiss. */
const char *uri_mistake(const char *text);
/* Refuses a key file that is absent, open to others, or without the URI's identity. Blocks. */
int check_uri_keys(const struct config *config, uid_t trusted, struct error *error);
