/* The configuration file's meaning. Nothing here looks at a member. Any thread. */
#pragma once

#include "daemon/budget.h"
#include "daemon/nbd/keys.h"
#include "daemon/nbd/tcp.h"
#include "engine/compute.h"
#include "runtime/util.h"

#define DEFAULT_CONFIG "/etc/gpuraid/gpuraid.conf"
#define DEFAULT_SOCKET "/run/gpuraid/control.sock"
#define DEFAULT_NBD_SOCKET "/run/gpuraid/nbd.sock"
#define MAX_CONFIG_BYTES (256 * KIB)
#define MAX_ARRAYS 32
#define MAX_SOCKET_BYTES 107 /* sun_path, less its terminator */

/* An [array] section, and the lines to blame for what is wrong with it. 0: not set. */
struct array_config {
    struct array_spec spec;
    unsigned line, block_size_line, chunk_size_line, parity_line;
    unsigned path_line[MAX_PATHS], meta_line[MAX_PARITY], meta_copy_line[MAX_PARITY];
    char **clients; /* the identities that may attach over TCP */
    unsigned client_count;
};

struct config {
    char *file;
    uint64_t checksum; /* of its text */
    char *socket;      /* in a configuration that was refused, NULL unless the file names it */
    char *nbd;
    union tcp_address listen[MAX_LISTEN_ADDRESSES];
    unsigned listen_count;
    char *tls_psk; /* or NULL */
    unsigned tls_psk_line;
    struct keys keys; /* empty until load_keys() */
    char *on_event;   /* or NULL */
    unsigned on_event_line;
    char *state_dir; /* or NULL */
    uint64_t saved_limit;
    uint64_t memory;
    unsigned shards;   /* at most; the budget says how many there are */
    bool eager_shards; /* the file gives a number */
    struct budget budget;
    struct compute_options compute; /* its `timeout` is io_timeout */
    struct array_config *arrays;
    unsigned array_count, served_count;
};

/* Each fills in `config`, which must be freed even if they fail. `file` is an absolute path. */
int config_parse(struct config *config, const char *file, const char *text, size_t length,
                 struct error *error);
/* Blocks. */
int config_load(struct config *config, const char *file, struct error *error);
void config_free(struct config *config);

/* Whether udev gives this link to whichever device seems to hold a certain filesystem. */
static inline bool link_comes_from_contents(const char *path)
{
    return starts_with(path, "/dev/disk/by-uuid/") || starts_with(path, "/dev/disk/by-label/");
}

/* Names are compared without regard to letter case. NULL if there is none. */
const struct array_config *config_array(const struct config *config, const char *name);

/* One of the paths that an array lists: its members, its spares, and then its meta files. */
struct listed_path {
    const char *path;
    char key[24];
    unsigned line;
};

#define MAX_LISTED_PATHS (MAX_PATHS + 2 * MAX_PARITY)

/* Returns how many it stored. */
unsigned config_paths(const struct array_config *array, struct listed_path *paths);
