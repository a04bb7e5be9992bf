#include "cli/mapper.h"

#include "runtime/util.h"

#include <fcntl.h>
#include <linux/dm-ioctl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define TABLE_BYTES (16 * KIB)
#define MAPPER_SECTOR 512

/* The parameters of linear are "device sector". Those of crypt have "cipher key iv_offset" first.
 */
static bool parse_target(const char *type, char *parameters, dev_t below, uint64_t *offset)
{
    char expected[32];

    if (!strcmp(type, "crypt"))
        for (int i = 0; i < 3; i++)
            strsep(&parameters, " ");
    else if (strcmp(type, "linear") != 0)
        return false;
    snprintf(expected, sizeof expected, "%u:%u ", major(below), minor(below));
    if (!parameters || !starts_with(parameters, expected))
        return false;
    *offset = strtoull(parameters + strlen(expected), NULL, 10) * MAPPER_SECTOR;
    return true;
}

/* A crypt table can hold the key, so both the kernel's copy and this one are wiped. */
bool mapper_offset(dev_t device, dev_t below, uint64_t *offset)
{
    int control = open("/dev/" DM_DIR "/" DM_CONTROL_NODE, O_RDONLY | O_CLOEXEC);

    if (control < 0)
        return false;

    char *buffer = NEW(char, TABLE_BYTES + 1);
    struct dm_ioctl *table = (struct dm_ioctl *)buffer;
    bool found = false;

    *table = (struct dm_ioctl){.version = {DM_VERSION_MAJOR},
                               .data_size = TABLE_BYTES,
                               .data_start = sizeof *table,
                               .flags = DM_STATUS_TABLE_FLAG | DM_SECURE_DATA_FLAG,
                               .dev = device};
    if (!ioctl(control, DM_TABLE_STATUS, table) && !(table->flags & DM_BUFFER_FULL_FLAG) &&
        table->target_count == 1) {
        struct dm_target_spec *target = (struct dm_target_spec *)(buffer + table->data_start);

        found = parse_target(target->target_type, (char *)(target + 1), below, offset);
    }
    explicit_bzero(buffer, TABLE_BYTES);
    free(buffer);
    close(control);
    return found;
}
