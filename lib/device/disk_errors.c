/* What the errors of a disk mean. */
#include "device/disk.h"

#include <errno.h>
#include <string.h>

bool is_host_error(int error)
{
    return error == -ENOMEM || error == -EMFILE || error == -ENFILE || error == -ENOLCK ||
           error == -EPROTECTED;
}

const char *disk_open_failure(int error)
{
    return error == -ENOTBLK       ? "is neither a file nor a block device"
           : error == -EMEDIUMTYPE ? "has sectors larger than 4 KiB"
           : error == -EPROTO ? "cannot be reached as its URI says; check the host's name, the "
                                "export, TLS and the key"
           : error == -ECANNOTFLUSH ? "is served without flushes, so no write to it is safe"
           : error == -EPROTECTED
               ? "is write-protected, and lifting that takes root, with CAP_SYS_ADMIN"
               : strerror(-error);
}
