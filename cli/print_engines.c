#include "cli/print_engines.h"

#include "cli/format.h"
#include "cli/print_text.h"

static void print_word(const json_t *word)
{
    printf(" %s", json_string_value(word));
}

static void print_device(const json_t *device)
{
    printf("%-11s %-7s %-7s %s\n", text_at(device, "id"), text_at(device, "kind"),
           json_is_true(json_object_get(device, "used")) ? "used" : "-", text_at(device, "name"));
    if (json_object_get(device, "threads")) {
        printf("%28s%s\n", "", format_count(integer_at(device, "threads"), "thread").text);
        return;
    }
    printf("%28s%s, driver %s, %s\n", "", text_at(device, "platform"), text_at(device, "driver"),
           text_at(device, "version"));
    printf("%28s%s, %s of %s memory, %s\n", "",
           format_count(integer_at(device, "compute_units"), "compute unit").text,
           bytes_at(device, "memory_bytes"),
           json_is_true(json_object_get(device, "unified_memory")) ? "unified" : "its own",
           json_is_true(json_object_get(device, "ecc")) ? "ECC" : "no ECC");
    printf("%28sSVM: %s; peer-to-peer:", "", text_at(device, "svm"));
    if (!json_array_size(json_object_get(device, "peer_to_peer")))
        fputs(" none", stdout);
    print_each(device, "peer_to_peer", print_word);
    putchar('\n');
}

void print_devices(const json_t *reply)
{
    print_each(reply, "devices", print_device);
    print_each(reply, "notes", print_note);
}

static void print_measurement(const json_t *result)
{
    const json_t *kernel = json_object_get(result, "parity_kernel");
    const json_t *together = json_object_get(result, "together");

    printf("%lld+%lld: pipeline %s on %.2f host cores; decoding %s; with one slot %s\n",
           integer_at(result, "data"), integer_at(result, "parity"), rate_at(result, "rate"),
           number_at(result, "host_cores"), rate_at(result, "decode_rate"),
           rate_at(result, "one_slot_rate"));
    if (json_is_object(kernel)) {
        printf("  %.0f%% of the link's %s, or %.0f%% with the audit's uploads\n",
               100 * number_at(result, "link_ratio"), rate_at(result, "link_rate"),
               100 * number_at(result, "link_load"));
        printf("  kernels alone %s; %lld of %zu ran during an upload\n",
               rate_at(result, "kernel_rate"), integer_at(result, "overlapped"),
               json_array_size(json_object_get(result, "timeline")));
        printf("  bytes read and written: general kernel %s, special %s, a copy %s\n",
               rate_at(kernel, "general_rate"), rate_at(kernel, "special_rate"),
               rate_at(kernel, "copy_rate"));
    }
    if (json_is_object(together))
        printf("  all engines: %s on %.2f host cores, %.0f%% of it by the CPU; decoding %s\n",
               rate_at(together, "rate"), number_at(together, "host_cores"),
               100 * number_at(together, "cpu_share"), rate_at(together, "decode_rate"));
}

void print_bench(const json_t *report)
{
    printf("%s (%s), blocks of %s, verify = %s; rates are of data, with parity and checksums\n",
           text_at(report, "device"), text_at(report, "kind"), bytes_at(report, "block_size"),
           text_at(report, "verify"));
    print_each(report, "results", print_measurement);
}
