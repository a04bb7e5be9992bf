#include "codec/dispatch.h"

#include "engine/selftest.h"

#include <errno.h>
#include <stdio.h>

static bool parse_engine(const char *engine, struct compute_options *options)
{
    char platform[5], device[5];
    int end = 0;

    *options = (struct compute_options){.choice = CHOOSE_GPU};
    if (strcmp(engine, "gpu") == 0 || strcmp(engine, "auto") == 0)
        return true;
    if (sscanf(engine, "opencl:%4[0-9].%4[0-9]%n", platform, device, &end) != 2 || engine[end])
        return false;
    options->choice = CHOOSE_LISTED;
    options->device_count = 1;
    options->devices[0].platform = strtoul(platform, NULL, 10);
    options->devices[0].device = strtoul(device, NULL, 10);
    return true;
}

static int open_first_device(struct feeder **feeder, const struct compute_options *options)
{
    struct device_list list;
    struct error error;
    int result = -ENODEV;

    platform_list(&list);
    for (unsigned i = 0; i < list.count && result < 0; i++) {
        if (platform_chosen(options, &list.devices[i])) {
            struct device *device = device_open_tested(&list.devices[i], &error);

            *feeder = device ? feeder_new(device) : NULL;
            result = *feeder ? 0 : -EIO;
        }
    }
    return result;
}

int dispatch_open(struct dispatch *dispatch, const char *engine)
{
    struct compute_options options;

    if (strcmp(engine, "cpu") == 0)
        return 0;
    if (!parse_engine(engine, &options))
        return -EINVAL;

    int result = open_first_device(&dispatch->feeder, &options);

    dispatch->automatic = strcmp(engine, "auto") == 0;
    dispatch->buffers.feeder = dispatch->feeder;
    return dispatch->automatic ? 0 : result;
}

void dispatch_close(struct dispatch *dispatch)
{
    dispatch_wait(dispatch, dispatch->last_ticket);
    buffers_clear(&dispatch->buffers);
    if (dispatch->feeder)
        feeder_free(dispatch->feeder);
}

static void finish_oldest(struct dispatch *dispatch)
{
    struct pending *pending = &dispatch->ring[dispatch->oldest];
    int64_t start = monotonic_now();

    feeder_wait(dispatch->feeder, &pending->call);
    call_finish_on_cpu(&pending->call, &dispatch->tables);
    if (pending->account)
        account_note_device(pending->account, &pending->call,
                            pending->time + monotonic_now() - start);
    dispatch->oldest = (dispatch->oldest + 1) % GPURAID_MAX_PENDING;
    dispatch->count--;
}

void dispatch_wait(struct dispatch *dispatch, uint64_t ticket)
{
    while (dispatch->count && dispatch->ring[dispatch->oldest].ticket <= ticket)
        finish_oldest(dispatch);
}

static void send_to_device(struct dispatch *dispatch, const struct call *call,
                           struct account *account)
{
    if (dispatch->count == GPURAID_MAX_PENDING)
        finish_oldest(dispatch);

    struct pending *pending =
        &dispatch->ring[(dispatch->oldest + dispatch->count++) % GPURAID_MAX_PENDING];
    int64_t start = monotonic_now();

    *pending = (struct pending){*call, dispatch->last_ticket, account, 0};
    feeder_submit(dispatch->feeder, &pending->call);
    pending->time = monotonic_now() - start;
}

/* The device does the first `bytes`, and the CPU the rest. */
static void try_device(struct dispatch *dispatch, struct call *call, size_t bytes,
                       struct account *account)
{
    struct call part = *call;

    part.bytes = bytes;
    send_to_device(dispatch, &part, account);
    dispatch_wait(dispatch, dispatch->last_ticket);
    call->done = bytes;
    call_finish_on_cpu(call, &dispatch->tables);
}

static bool may_use_device(const struct dispatch *dispatch, const struct call *call)
{
    return dispatch->feeder && (dispatch->automatic ? call_has_account(call) : call->bytes > 0) &&
           !feeder_why_dropped(dispatch->feeder);
}

void dispatch_call(struct dispatch *dispatch, struct call *call, uint64_t *ticket)
{
    if (ticket)
        *ticket = ++dispatch->last_ticket;
    if (!may_use_device(dispatch, call)) {
        call_finish_on_cpu(call, &dispatch->tables);
        return;
    }
    call->direct = buffers_hold_inputs(&dispatch->buffers, call);

    struct account *account =
        dispatch->automatic ? account_of(&dispatch->accounts, call, ticket != NULL) : NULL;
    size_t share = account ? account_share(account, call) : call->bytes;

    if (share == call->bytes) {
        send_to_device(dispatch, call, account);
        if (!ticket)
            dispatch_wait(dispatch, dispatch->last_ticket);
    } else if (share) {
        try_device(dispatch, call, share, account);
    } else {
        int64_t start = monotonic_now();

        call_finish_on_cpu(call, &dispatch->tables);
        account_note_cpu(account, call, monotonic_now() - start);
    }
}
