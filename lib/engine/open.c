#include "base/log.h"
#include "engine/compute.h"
#include "engine/cpu.h"

struct compute *compute_open(struct loop *loop, struct pool *pool,
                             const struct compute_options *options, struct error *error)
{
    struct engine *cpu = cpu_engine_new(loop, options->memory, error);

    if (!cpu)
        return NULL;
    log_line(LOG_INFO, "computing on the CPU");
    return compute_new(loop, pool, options, &cpu, 1);
}
