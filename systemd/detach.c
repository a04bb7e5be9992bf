/* Usage: detach N
 * Disconnects /dev/nbdN, for a device whose `attach` is no longer there to do it. */
#include "daemon/quantity.h"
#include "runtime/log.h"
#include "systemd/client/kernel.h"

int main(int argc, char **argv)
{
    struct error error = {OUTCOME_USAGE, .text = "takes the number of one device"};
    struct kernel kernel = {0};
    uint64_t index;
    bool failed = argc != 2 || !quantity_parse(argv[1], QUANTITY_COUNT, 0, INT32_MAX, &index) ||
                  kernel_open(&kernel, &error) ||
                  kernel_disconnect(&kernel, (unsigned)index, &error);

    if (failed)
        log_line(LOG_ERR, "%s", error.text);
    kernel_close(&kernel);
    return failed ? (int)error.outcome : OUTCOME_OK;
}
