#include "daemon/report/devices.h"

#include "daemon/text/text.h"
#include "engine/cpu.h"
#include "engine/platform.h"
#include "runtime/cores.h"

/* From OpenCL 2.0, whose headers are not in use. An older driver refuses the question. */
#define DEVICE_SVM_CAPABILITIES 0x1053
#define SVM_COARSE_GRAIN_BUFFER 1
#define SVM_FINE_GRAIN_BUFFER 2
#define SVM_FINE_GRAIN_SYSTEM 4

static json_t *text_property(cl_device_id id, cl_device_info property)
{
    char text[256];

    platform_text(id, property, text, sizeof text);
    return text_json(text);
}

static cl_uint number_property(cl_device_id id, cl_device_info property)
{
    cl_uint number = 0;

    clGetDeviceInfo(id, property, sizeof number, &number, NULL);
    return number;
}

static const char *svm_level(cl_device_id id)
{
    cl_bitfield bits = 0;

    clGetDeviceInfo(id, DEVICE_SVM_CAPABILITIES, sizeof bits, &bits, NULL);
    if (bits & SVM_FINE_GRAIN_SYSTEM)
        return "fine-grained system";
    if (bits & SVM_FINE_GRAIN_BUFFER)
        return "fine-grained buffer";
    return bits & SVM_COARSE_GRAIN_BUFFER ? "coarse-grained buffer" : "none";
}

/* The extensions by which a device can reach another's memory, or be reached. */
static json_t *peer_extensions(cl_device_id id)
{
    static const char *const known[] = {
        "cl_amd_copy_buffer_p2p",         "cl_amd_bus_addressable_memory",
        "cl_intel_unified_shared_memory", "cl_khr_external_memory_dma_buf",
        "cl_arm_import_memory_dma_buf",
    };
    json_t *names = json_array();
    size_t size = 0;

    clGetDeviceInfo(id, CL_DEVICE_EXTENSIONS, 0, NULL, &size);

    char *all = NEW(char, size + 1), *rest = all;

    clGetDeviceInfo(id, CL_DEVICE_EXTENSIONS, size, all, NULL);
    for (const char *name; (name = strsep(&rest, " "));)
        for (size_t i = 0; i < COUNT_OF(known); i++)
            if (!strcmp(name, known[i]))
                json_array_append_new(names, json_string(name));
    free(all);
    return names;
}

static json_t *describe(const struct device_info *info, bool used)
{
    json_t *device = json_pack("{ss so ss sb}", "id", info->address, "name", text_json(info->name),
                               "kind", engine_kind_name(info->kind), "used", used);
    char platform[256] = "";
    cl_ulong memory = 0;

    clGetPlatformInfo(info->platform, CL_PLATFORM_NAME, sizeof platform - 1, platform, NULL);
    clGetDeviceInfo(info->id, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof memory, &memory, NULL);
    json_object_set_new(device, "platform", text_json(platform));
    json_object_set_new(device, "vendor", text_property(info->id, CL_DEVICE_VENDOR));
    json_object_set_new(device, "driver", text_property(info->id, CL_DRIVER_VERSION));
    json_object_set_new(device, "version", text_property(info->id, CL_DEVICE_OPENCL_C_VERSION));
    json_object_set_new(device, "compute_units",
                        json_integer(number_property(info->id, CL_DEVICE_MAX_COMPUTE_UNITS)));
    json_object_set_new(device, "memory_bytes", json_integer((json_int_t)memory));
    json_object_set_new(device, "unified_memory", json_boolean(info->unified));
    json_object_set_new(device, "svm", json_string(svm_level(info->id)));
    json_object_set_new(device, "peer_to_peer", peer_extensions(info->id));
    json_object_set_new(
        device, "ecc", json_boolean(number_property(info->id, CL_DEVICE_ERROR_CORRECTION_SUPPORT)));
    return device;
}

static json_t *notes(const struct compute_options *options, const struct device_list *list,
                     bool any_used)
{
    json_t *lines = json_array();

    for (unsigned i = 0; options->choice == CHOOSE_LISTED && i < options->device_count; i++) {
        unsigned platform = options->devices[i].platform, device = options->devices[i].device;

        if (!platform_find(list, platform, device))
            json_array_append_new(
                lines, json_sprintf("opencl:%u.%u is configured but absent", platform, device));
    }
    if (!any_used && (options->choice != CHOOSE_CPU || !list->platforms))
        json_array_append_new(lines, json_sprintf("%s, so %s", platform_why_none(options, list),
                                                  options->choice == CHOOSE_GPU
                                                      ? "engine = gpu will not start"
                                                      : "the CPU does the work"));
    return lines;
}

json_t *devices_report(const struct compute_options *options)
{
    struct device_list list;
    json_t *devices = json_array();
    bool any_used = false;

    platform_list(&list);
    for (unsigned i = 0; i < list.count; i++) {
        bool used = platform_chosen(options, &list.devices[i]);

        json_array_append_new(devices, describe(&list.devices[i], used));
        any_used |= used;
    }
    json_array_insert_new(
        devices, 0,
        json_pack("{ss ss ss sb si}", "id", "cpu", "name", "cpu", "kind", "cpu", "used",
                  any_used ? options->cpu_helps : options->choice != CHOOSE_GPU, "threads",
                  (int)cpu_threads(usable_cores(), options->cpu_threads, any_used)));
    return json_pack("{so so}", "devices", devices, "notes", notes(options, &list, any_used));
}
