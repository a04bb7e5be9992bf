/* Which export an nbd device, or a file of nbdfuse's, is attached to. The kernel does not say. */
#pragma once

#include "device/topology.h"

/* The export's name, by gpuraid-volume@.service's record or by nbdfuse's command line; or NULL.
 * Release it with free(). */
char *attached_export(struct node node);
