#include "systemd/client/kernel.h"

#include "runtime/util.h"

#include <linux/nbd-netlink.h>
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>

static int refused(struct error *error, const char *what, int result)
{
    return error_fail(error, "the kernel's NBD client cannot %s: %s", what, nl_geterror(result));
}

int kernel_open(struct kernel *kernel, struct error *error)
{
    *kernel = (struct kernel){must(nl_socket_alloc()), must(nl_socket_alloc()), 0};

    int result = genl_connect(kernel->commands) ?: genl_connect(kernel->events);

    if (result)
        return refused(error, "be reached", result);
    kernel->family = genl_ctrl_resolve(kernel->commands, NBD_GENL_FAMILY_NAME);
    if (kernel->family < 0)
        return error_fail(error, "the kernel has no NBD client; try `modprobe nbd`");

    int group =
        genl_ctrl_resolve_grp(kernel->commands, NBD_GENL_FAMILY_NAME, NBD_GENL_MCAST_GROUP_NAME);

    nl_socket_disable_seq_check(kernel->events);
    result = group < 0 ? group : nl_socket_add_membership(kernel->events, group);
    result = result ?: nl_socket_set_nonblocking(kernel->events);
    return result ? refused(error, "be watched", result) : 0;
}

void kernel_close(struct kernel *kernel)
{
    nl_socket_free(kernel->commands);
    nl_socket_free(kernel->events);
}

/* The N of the /dev/nbdN that a message is about, or -1. */
static int index_in(struct nl_msg *message)
{
    struct nlattr *index = nlmsg_find_attr(nlmsg_hdr(message), GENL_HDRLEN, NBD_ATTR_INDEX);

    return index ? (int)nla_get_u32(index) : -1;
}

static struct nl_msg *new_command(const struct kernel *kernel, uint8_t command)
{
    struct nl_msg *message = must(nlmsg_alloc());

    must(genlmsg_put(message, NL_AUTO_PORT, NL_AUTO_SEQ, kernel->family, 0, 0, command,
                     NBD_GENL_VERSION));
    return message;
}

static int put_sockets(struct nl_msg *message, const char *backend, const struct sockets *sockets)
{
    int result = nla_put_string(message, NBD_ATTR_BACKEND_IDENTIFIER, backend);
    struct nlattr *list = must(nla_nest_start(message, NBD_ATTR_SOCKETS));

    for (unsigned i = 0; !result && i < sockets->count; i++) {
        struct nlattr *item = must(nla_nest_start(message, NBD_SOCK_ITEM));

        result = nla_put_u32(message, NBD_SOCK_FD, (uint32_t)sockets->fd[i])
                     ?: nla_nest_end(message, item);
    }
    return result ?: nla_nest_end(message, list);
}

/* Sends a message unless `result` says that filling it failed, and frees it. */
static int perform(struct kernel *kernel, struct nl_msg *message, int result)
{
    if (!result)
        return nl_send_sync(kernel->commands, message);
    nlmsg_free(message);
    return result;
}

static int note_index(struct nl_msg *message, void *index)
{
    *(int *)index = index_in(message);
    return NL_OK;
}

int kernel_connect(struct kernel *kernel, const struct device_terms *terms,
                   const struct sockets *sockets, struct error *error)
{
    const struct {
        int attribute;
        uint64_t value;
    } numbers[] = {
        {NBD_ATTR_SIZE_BYTES, terms->bytes},
        {NBD_ATTR_BLOCK_SIZE_BYTES, terms->sector_bytes},
        {NBD_ATTR_SERVER_FLAGS, terms->flags},
        {NBD_ATTR_TIMEOUT, terms->request_seconds},
        {NBD_ATTR_DEAD_CONN_TIMEOUT, terms->dead_seconds},
    };
    struct nl_msg *message = new_command(kernel, NBD_CMD_CONNECT);
    int result = put_sockets(message, terms->backend, sockets), index = -1;

    for (size_t i = 0; !result && i < COUNT_OF(numbers); i++)
        result = nla_put_u64(message, numbers[i].attribute, numbers[i].value);
    /* The reply comes before the acknowledgement, and the wait for that passes it here. */
    nl_socket_modify_cb(kernel->commands, NL_CB_VALID, NL_CB_CUSTOM, note_index, &index);
    result = perform(kernel, message, result);
    nl_socket_modify_cb(kernel->commands, NL_CB_VALID, NL_CB_DEFAULT, NULL, NULL);
    return index < 0 ? refused(error, "make a device", result ?: -NLE_MISSING_ATTR) : index;
}

int kernel_reconnect(struct kernel *kernel, unsigned index, const char *backend,
                     const struct sockets *sockets, struct error *error)
{
    struct nl_msg *message = new_command(kernel, NBD_CMD_RECONFIGURE);
    int result =
        nla_put_u32(message, NBD_ATTR_INDEX, index) ?: put_sockets(message, backend, sockets);

    result = perform(kernel, message, result);
    return result ? refused(error, "take new connections", result) : 0;
}

int kernel_resize(struct kernel *kernel, unsigned index, const char *backend, uint64_t bytes,
                  struct error *error)
{
    struct nl_msg *message = new_command(kernel, NBD_CMD_RECONFIGURE);
    int result = nla_put_u32(message, NBD_ATTR_INDEX, index)
                     ?: nla_put_string(message, NBD_ATTR_BACKEND_IDENTIFIER, backend);

    result = perform(kernel, message, result ?: nla_put_u64(message, NBD_ATTR_SIZE_BYTES, bytes));
    return result ? refused(error, "take the new size", result) : 0;
}

int kernel_disconnect(struct kernel *kernel, unsigned index, struct error *error)
{
    struct nl_msg *message = new_command(kernel, NBD_CMD_DISCONNECT);
    int result = perform(kernel, message, nla_put_u32(message, NBD_ATTR_INDEX, index));

    return result ? refused(error, "disconnect", result) : 0;
}

int kernel_event_fd(const struct kernel *kernel)
{
    return nl_socket_get_fd(kernel->events);
}

struct watch {
    int index;
    bool lost;
};

static int note_loss(struct nl_msg *message, void *arg)
{
    struct watch *watch = arg;

    watch->lost |= genlmsg_hdr(nlmsg_hdr(message))->cmd == NBD_CMD_LINK_DEAD &&
                   index_in(message) == watch->index;
    return NL_OK;
}

bool kernel_lost_socket(struct kernel *kernel, unsigned index)
{
    struct watch watch = {(int)index, false};
    int result;

    nl_socket_modify_cb(kernel->events, NL_CB_VALID, NL_CB_CUSTOM, note_loss, &watch);
    while (!(result = nl_recvmsgs_default(kernel->events)))
        ;
    /* Any other end means that the kernel had no room for an event, which may have been ours. */
    return watch.lost || result != -NLE_AGAIN;
}
