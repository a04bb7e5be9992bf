/* The settings that are lists for NBD over TCP. Each returns 0, or -1 with the error set. */
#pragma once

#include "daemon/setting.h"

int read_nbd_listen(struct reader *reader);
int read_clients(struct reader *reader, struct array_config *array);
