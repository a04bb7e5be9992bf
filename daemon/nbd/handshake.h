/* The fixed newstyle handshake, as a machine that takes bytes and gives bytes. Pure; any thread. */
#pragma once

#include "daemon/nbd/request.h"
#include "membership/array.h"

#include <stdio.h>

struct supervisor;

#define MAX_OPTION_BYTES 16384

/* An export that a client may choose. */
struct offer {
    char name[MAX_EXPORT_NAME_BYTES + 1];
    struct export_limits limits;
    struct supervisor *array;
    unsigned index;
    uint8_t uuid[UUID_BYTES]; /* of the array */
    struct lineage lineage;
};

struct offers {
    struct offer *list;
    size_t count;
};

enum handshake_phase {
    HANDSHAKE_FLAGS,
    HANDSHAKE_OPTION,
    HANDSHAKE_OPTION_DATA,
    HANDSHAKE_STARTTLS, /* TLS is to be set up, and then handshake_secure() called */
    HANDSHAKE_AGREED,   /* transmission begins */
    HANDSHAKE_ENDED,    /* the connection is to be closed */
};

enum handshake_tls {
    TLS_NEVER,    /* the protocol's NOTLS mode */
    TLS_REQUIRED, /* its FORCEDTLS mode, before NBD_OPT_STARTTLS */
    TLS_STARTED,
};

struct handshake {
    enum handshake_phase phase;
    size_t wanted;       /* bytes for the next step: at most MAX_OPTION_BYTES, and maybe none */
    struct offer chosen; /* once agreed */
    struct terms terms;  /* likewise */
    bool export_refused; /* the client has named one that is not on offer */
    unsigned refused_in_clear; /* how often it has done something else than start TLS */

    /* Private. */
    enum handshake_tls tls;
    uint32_t option;
    bool no_zeroes;
    char allocation_for[MAX_EXPORT_NAME_BYTES + 1];
};

/* Both append to `out` what is to be sent to the client next. */
void handshake_begin(struct handshake *handshake, bool needs_tls, FILE *out);
void handshake_step(struct handshake *handshake, const uint8_t *bytes, const struct offers *offers,
                    FILE *out);
/* Begins the options anew. Of what came in the clear, only the client's flags are kept. */
void handshake_secure(struct handshake *handshake);

static inline bool handshake_wants_bytes(const struct handshake *handshake)
{
    return handshake->phase < HANDSHAKE_STARTTLS;
}
