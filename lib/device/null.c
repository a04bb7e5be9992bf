/* The device at the empty path: no bytes, and no way to fail. It stands for a retired member. */
#include "device/driver.h"
#include "runtime/util.h"

#include <errno.h>

struct null_driver {
    struct driver driver;
    struct loop *loop;
};

static bool takes(const char *path)
{
    return !*path;
}

static struct handle *handle_new(struct driver *driver, const char *path)
{
    (void)path;
    return (struct handle *)driver;
}

static void submit(struct driver *driver, struct handle *handle, struct request *request)
{
    (void)handle;
    request->info = (struct disk_info){.filesystem = UINT64_MAX, .drive = UINT64_MAX};
    request->result = request->kind == REQUEST_WRITE && request->length ? -ENOSPC : 0;
    if (request->kind == REQUEST_READ)
        memset(request->buffer, 0, request->length);
    if (request->kind == REQUEST_PROBE)
        *request->probe = (struct disk_probe){0};
    loop_post(CONTAINER_OF(driver, struct null_driver, driver)->loop, &request->done);
}

static void leave_handle(struct driver *driver, struct handle *handle)
{
    (void)driver, (void)handle;
}

static bool driver_free(struct driver *driver)
{
    free(driver);
    return true;
}

struct driver *null_driver_new(struct loop *loop)
{
    struct null_driver *null = NEW(struct null_driver, 1);

    null->loop = loop;
    null->driver = (struct driver){.takes = takes,
                                   .handle_new = handle_new,
                                   .submit = submit,
                                   .cancel = leave_handle,
                                   .handle_free = leave_handle,
                                   .free = driver_free};
    return &null->driver;
}
