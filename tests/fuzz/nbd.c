/*
 * Any bytes from an NBD client get replies that are framed rightly, and no request passes the
 * parser unless the export can take it. The input's first byte says how much of a good handshake
 * comes before the rest, so that the fuzzer need not find the way to transmission by itself.
 * It also says whether TLS is required. Then nothing but fixed refusals comes before STARTTLS, and
 * the rest of the input, which stands for what TLS delivers, meets a handshake that has just begun.
 */
#include "daemon/nbd/handshake.h"
#include "runtime/util.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct offer list[] = {
    {"v", {.size = GIB, .block_size = 4096, .max_payload = 1 << 20, .has_holes = true}, .index = 0},
    {"a/data2", {.size = 12345, .block_size = 65536, .max_payload = 1 << 16}, .index = 1},
};
static const struct offers offers = {list, COUNT_OF(list)};

#define OPTION(number, length) "IHAVEOPT\0\0\0" number "\0\0\0" length
#define FLAGS "\0\0\0\3"
#define STARTTLS OPTION("\5", "\0")
#define STRUCTURED FLAGS OPTION("\10", "\0")
#define ALLOCATION STRUCTURED OPTION("\12", "\34") "\0\0\0\1v\0\0\0\1\0\0\0\17base:allocation"
#define OPENING(text)                                                                              \
    {                                                                                              \
        text, sizeof(text) - 1                                                                     \
    }

static const struct opening {
    const char *bytes;
    size_t length;
} openings[] = {
    OPENING(""),
    OPENING(FLAGS "IHAVEOPT\0\0\0"),
    OPENING(FLAGS STARTTLS "IHAVEOPT\0\0\0"),
    OPENING(ALLOCATION STARTTLS OPTION("\7", "\7") "\0\0\0\1v\0\0"),
    OPENING(STRUCTURED "IHAVEOPT\0\0\0"),
    OPENING(FLAGS OPTION("\1", "\7") "a/data2"),
    OPENING(ALLOCATION OPTION("\7", "\7") "\0\0\0\1v\0\0"),
};

/* Whole replies to this option, of which only the last ends it. */
static void check_replies(const uint8_t *bytes, size_t length, uint32_t option)
{
    bool ended = false;

    while (length) {
        assert(length >= 20 && !ended);
        assert(wire_get(bytes, 8) == NBD_OPTION_REPLY_MAGIC && wire_get(bytes + 8, 4) == option);

        uint64_t type = wire_get(bytes + 12, 4), whole = 20 + wire_get(bytes + 16, 4);

        assert(whole <= length);
        ended = type == NBD_REP_ACK || type >> 31;
        bytes += whole;
        length -= whole;
    }
    assert(ended);
}

/* One reply, which depends on nothing but the option's number and length. */
static void check_reply_in_clear(const uint8_t *bytes, size_t length, uint32_t option,
                                 size_t data_bytes)
{
    static const char demand[] = "TLS is required";

    if (option == NBD_OPT_EXPORT_NAME) {
        assert(!length);
        return;
    }

    uint64_t type = wire_get(bytes + 12, 4);

    assert(length == 20 + wire_get(bytes + 16, 4));
    if (option == NBD_OPT_STARTTLS && data_bytes)
        assert(type == NBD_REP_ERR_INVALID);
    else if (option == NBD_OPT_STARTTLS || option == NBD_OPT_ABORT)
        assert(type == NBD_REP_ACK && length == 20);
    else
        assert(type == NBD_REP_ERR_TLS_REQD && length == 20 + strlen(demand) &&
               !memcmp(bytes + 20, demand, strlen(demand)));
}

/* The step gets a buffer of its own, so that a read past the option's end is caught. */
static bool step(struct handshake *handshake, bool in_clear, FILE *in)
{
    assert(handshake->wanted <= MAX_OPTION_BYTES);

    uint8_t *bytes = NEW(uint8_t, handshake->wanted);
    bool whole = fread(bytes, 1, handshake->wanted, in) == handshake->wanted;
    bool framed =
        handshake->phase == HANDSHAKE_OPTION_DATA && handshake->option != NBD_OPT_EXPORT_NAME;
    bool answers = handshake->phase == HANDSHAKE_OPTION_DATA;
    size_t data_bytes = handshake->wanted;
    char *reply;
    size_t length;
    FILE *out = must(open_memstream(&reply, &length));

    if (whole)
        handshake_step(handshake, bytes, &offers, out);
    fclose(out);
    if (whole && framed)
        check_replies((uint8_t *)reply, length, handshake->option);
    if (whole && answers && in_clear)
        check_reply_in_clear((uint8_t *)reply, length, handshake->option, data_bytes);
    free(reply);
    free(bytes);
    return whole;
}

static void check_request(const struct nbd_request *request, const struct terms *terms)
{
    unsigned command = request->command;
    uint8_t head[MAX_REPLY_HEAD_BYTES];

    assert(reply_head(head, request, terms, 0) >= 16 && wire_get(head + 8, 8) == request->cookie);
    assert(terms->structured || wire_get(head, 4) == NBD_SIMPLE_REPLY_MAGIC);
    assert(command != NBD_CMD_WRITE || request->length <= 32 * MIB);
    if (request->error || command == NBD_CMD_FLUSH || command == NBD_CMD_DISC)
        return;
    assert(command <= NBD_CMD_BLOCK_STATUS && request->length);
    assert(request->offset < terms->limits.size);
    assert(request->offset + request->length <= terms->limits.size);
    assert(command > NBD_CMD_WRITE || request->length <= terms->limits.max_payload);
    assert(command != NBD_CMD_BLOCK_STATUS || (terms->allocation && terms->structured));
}

static void converse(FILE *in, bool needs_tls, FILE *greeting)
{
    struct handshake handshake;
    struct nbd_request request;
    uint8_t bytes[REQUEST_BYTES];

    handshake_begin(&handshake, needs_tls, greeting);
    while (handshake_wants_bytes(&handshake) && step(&handshake, needs_tls, in))
        ;
    assert(handshake.phase != (needs_tls ? HANDSHAKE_AGREED : HANDSHAKE_STARTTLS));
    if (handshake.phase == HANDSHAKE_STARTTLS) {
        handshake_secure(&handshake);
        assert(!handshake.terms.structured && !*handshake.allocation_for);
        while (handshake_wants_bytes(&handshake) && step(&handshake, false, in))
            ;
        assert(handshake.phase != HANDSHAKE_STARTTLS);
    }
    if (handshake.phase != HANDSHAKE_AGREED)
        return;
    assert(handshake.terms.limits.size == list[handshake.chosen.index].limits.size);
    while (fread(bytes, sizeof bytes, 1, in) && !request_parse(&request, bytes, &handshake.terms))
        check_request(&request, &handshake.terms);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;

    const struct opening *opening = &openings[data[0] % COUNT_OF(openings)];
    FILE *in = must(fmemopen(NULL, opening->length + size, "w+"));
    FILE *greeting = must(fmemopen(NULL, 32, "w+"));

    fwrite(opening->bytes, 1, opening->length, in);
    fwrite(data + 1, 1, size - 1, in);
    rewind(in);
    converse(in, data[0] >> 7, greeting);
    fclose(greeting);
    fclose(in);
    return 0;
}
