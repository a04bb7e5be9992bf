#include "daemon/bench/link.h"

#include "engine/selftest.h"
#include "runtime/util.h"

#define ROUND_PASSES 16 /* over the host memory between waits, which makes their cost vanish */
#define MAX_MERGED 4

struct link {
    struct device *device;
    const struct link_load *load;
    struct pinned host;
    cl_mem up, down;
};

/* One way to use the link. Which is fastest depends on the card. */
struct way {
    unsigned merged; /* batches in one transfer */
    bool paced;      /* a download waits for its upload, rather than run ahead */
};

static cl_int transfer(const struct link *link, struct way way, size_t batch)
{
    const cl_command_queue *queues = link->device->queues;
    size_t up = way.merged * link->load->up_bytes, down = way.merged * link->load->down_bytes;
    uint8_t *host = link->host.memory + batch * (link->load->up_bytes + link->load->down_bytes);
    cl_event uploaded;
    cl_int status = clEnqueueWriteBuffer(queues[STAGE_UPLOAD], link->up, CL_FALSE, 0, up, host, 0,
                                         NULL, &uploaded);

    if (status)
        return status;
    clFlush(queues[STAGE_UPLOAD]);
    status = clEnqueueReadBuffer(queues[STAGE_DOWNLOAD], link->down, CL_FALSE, 0, down, host + up,
                                 way.paced, way.paced ? &uploaded : NULL, NULL);
    clFlush(queues[STAGE_DOWNLOAD]);
    clReleaseEvent(uploaded);
    return status;
}

static cl_int measure(const struct link *link, struct way way, double seconds, double *best)
{
    unsigned transfers = link->load->batches / way.merged;
    int64_t start = monotonic_now();
    double elapsed, bytes = 0;
    cl_int status = CL_SUCCESS;

    do {
        for (size_t i = 0; i < (size_t)ROUND_PASSES * transfers && !status; i++) {
            status = transfer(link, way, i % transfers * way.merged);
            bytes += (double)(way.merged * link->load->up_bytes);
        }
        status = device_drain(link->device) ?: status;
        elapsed = (double)(monotonic_now() - start) / SECOND;
    } while (!status && elapsed < seconds);
    *best = MAX(*best, bytes / elapsed);
    return status;
}

static cl_int measure_all(struct link *link, double *best)
{
    const struct link_load *load = link->load;
    unsigned most = MIN(load->batches, MAX_MERGED);
    const struct way ways[] = {{1, false}, {1, true}, {most, false}, {most, true}};
    const size_t count = COUNT_OF(ways);
    cl_context context = link->device->context;
    cl_int status =
        device_pin(link->device, &link->host, load->batches * (load->up_bytes + load->down_bytes));

    if (status)
        return status;
    fill_with_noise(link->host.memory, link->host.bytes, 1);
    link->up = clCreateBuffer(context, CL_MEM_READ_WRITE, most * load->up_bytes, NULL, &status);
    if (!status)
        link->down = clCreateBuffer(context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR,
                                    most * load->down_bytes, link->host.memory, &status);
    if (!status) /* drivers allocate at first use, which must not count against the link */
        status = transfer(link, ways[count - 1], 0);
    device_drain(link->device);
    for (size_t i = 0; i < count && !status; i++)
        status = measure(link, ways[i], (double)load->duration / SECOND / (double)count, best);
    return status;
}

double link_rate(const struct device_info *info, const struct link_load *load, struct error *error)
{
    struct link link = {.device = device_open(info, error), .load = load};
    double best = 0;

    if (!link.device)
        return -1;

    cl_int status = measure_all(&link, &best);

    if (link.up)
        clReleaseMemObject(link.up);
    if (link.down)
        clReleaseMemObject(link.down);
    device_unpin(link.device, &link.host);
    device_close(link.device);
    return status ? device_fail(error, "measure the link", status) : best;
}
