#include "daemon/nbd/handshake.h"

#include "runtime/util.h"

#include <gnutls/crypto.h>
#include <inttypes.h>
#include <strings.h>
#include <uuid/uuid.h>

#define OPTION_HEAD_BYTES 16
#define EXPORT_NAME_PADDING 124
/* A client that tries its luck without TLS needs a few. */
#define MAX_OPTIONS_IN_CLEAR 16
/* Zeroing this much takes no longer than a client's queue of ordinary writes. */
#define QUICKLY_ZEROED_BYTES (64 * MIB)

static const char allocation[] = "base:allocation";

struct text {
    const uint8_t *bytes;
    size_t length;
};

/* One option, while it is read and answered. */
struct exchange {
    struct handshake *handshake;
    const struct offers *offers;
    struct text rest;
    bool overrun; /* a field was cut short, and was taken as empty */
    FILE *out;
};

static struct text take(struct exchange *exchange, size_t length)
{
    struct text *rest = &exchange->rest;

    exchange->overrun |= length > rest->length;

    struct text taken = {rest->bytes, exchange->overrun ? 0 : length};

    rest->bytes += taken.length;
    rest->length -= taken.length;
    return taken;
}

static uint64_t take_number(struct exchange *exchange, size_t bytes)
{
    struct text field = take(exchange, bytes);

    return wire_get(field.bytes, field.length);
}

static struct text take_string(struct exchange *exchange)
{
    return take(exchange, take_number(exchange, 4));
}

static bool text_is(struct text text, const char *word)
{
    return text.length == strlen(word) && !strncasecmp((const char *)text.bytes, word, text.length);
}

static void put(FILE *out, size_t bytes, uint64_t value)
{
    uint8_t field[8];

    wire_put(field, bytes, value);
    fwrite(field, 1, bytes, out);
}

static void begin_reply(const struct exchange *exchange, uint32_t type, size_t length)
{
    put(exchange->out, 8, NBD_OPTION_REPLY_MAGIC);
    put(exchange->out, 4, exchange->handshake->option);
    put(exchange->out, 4, type);
    put(exchange->out, 4, length);
}

static void refuse(const struct exchange *exchange, uint32_t type, const char *message)
{
    begin_reply(exchange, type, strlen(message));
    fputs(message, exchange->out);
}

/* Refuses the option unless its fields filled it exactly. */
static bool well_formed(const struct exchange *exchange)
{
    if (!exchange->overrun && !exchange->rest.length)
        return true;
    refuse(exchange, NBD_REP_ERR_INVALID, "the option's length does not fit its fields");
    return false;
}

/* There is no default export: which one it meant would depend on which arrays had started. */
static const struct offer *find_offer(const struct exchange *exchange, struct text name)
{
    const struct offers *offers = exchange->offers;

    for (size_t i = 0; i < offers->count; i++)
        if (text_is(name, offers->list[i].name))
            return &offers->list[i];
    exchange->handshake->export_refused = true;
    return NULL;
}

/* The export that a whole option names; or NULL, and the option is refused. */
static const struct offer *named_offer(const struct exchange *exchange, struct text name)
{
    if (!well_formed(exchange))
        return NULL;

    const struct offer *offer = find_offer(exchange, name);

    if (!offer)
        refuse(exchange, NBD_REP_ERR_UNKNOWN,
               exchange->handshake->tls == TLS_NEVER
                   ? "no such export, or its array is stopped; see `gpuraid status`"
                   : "no such export, or its array is stopped, or is not for this identity");
    return offer;
}

/* A client without structured replies may be Linux. That zeroes 4 GiB in one request, whatever
 * limits it is told, and gives the device up if a request outlasts its timeout. Where zeroing is
 * not offered, it writes the zeros itself, in requests of the usual size. */
static bool offers_zeroing(const struct terms *terms, const struct offer *offer)
{
    return terms->structured || offer->limits.size <= QUICKLY_ZEROED_BYTES;
}

static void put_size_and_flags(const struct exchange *exchange, const struct offer *offer)
{
    const struct terms *terms = &exchange->handshake->terms;
    unsigned zeroing = NBD_FLAG_SEND_WRITE_ZEROES | NBD_FLAG_SEND_FAST_ZERO;
    /* Over TCP only a client's newest connection may write: see fence.c. */
    unsigned multi_conn = exchange->handshake->tls == TLS_NEVER ? NBD_FLAG_CAN_MULTI_CONN : 0;

    put(exchange->out, 8, offer->limits.size);
    put(exchange->out, 2,
        NBD_FLAG_HAS_FLAGS | NBD_FLAG_SEND_FLUSH | NBD_FLAG_SEND_FUA | NBD_FLAG_SEND_TRIM |
            multi_conn | (offers_zeroing(terms, offer) ? zeroing : 0) |
            (terms->structured ? NBD_FLAG_SEND_DF : 0));
}

static void agree(struct handshake *handshake, const struct offer *offer)
{
    handshake->phase = HANDSHAKE_AGREED;
    handshake->chosen = *offer;
    handshake->terms.limits = offer->limits;
    handshake->terms.allocation = !strcmp(handshake->allocation_for, offer->name);
}

static void answer_export_name(struct exchange *exchange)
{
    static const uint8_t padding[EXPORT_NAME_PADDING];
    const struct offer *offer = find_offer(exchange, exchange->rest);

    if (!offer) {
        exchange->handshake->phase = HANDSHAKE_ENDED; /* this option has no way to refuse */
        return;
    }
    put_size_and_flags(exchange, offer);
    if (!exchange->handshake->no_zeroes)
        fwrite(padding, 1, sizeof padding, exchange->out);
    agree(exchange->handshake, offer);
}

static void answer_list(struct exchange *exchange)
{
    if (!well_formed(exchange))
        return;
    for (size_t i = 0; i < exchange->offers->count; i++) {
        const char *name = exchange->offers->list[i].name;

        begin_reply(exchange, NBD_REP_SERVER, 4 + strlen(name));
        put(exchange->out, 4, strlen(name));
        fputs(name, exchange->out);
    }
    begin_reply(exchange, NBD_REP_ACK, 0);
}

/* A client that knew the `mount_id` itself could forge the journal's heads. */
static uint64_t digest_of(uint64_t mount_id)
{
    uint8_t bytes[8], digest[32];

    wire_put(bytes, sizeof bytes, mount_id);
    if (gnutls_hash_fast(GNUTLS_DIG_SHA256, bytes, sizeof bytes, digest))
        abort();
    return wire_get(digest, 8);
}

/* "gpuraid UUID NAME mounts=ID,ID...", by which a client that reconnects knows that it has the same
 * volume, and that nobody else has had it meanwhile. */
static void put_description(const struct exchange *exchange, const struct offer *offer)
{
    char uuid[UUID_STR_LEN], text[sizeof "gpuraid  mounts" + sizeof uuid + sizeof offer->name +
                                  LINEAGE_LENGTH * sizeof ",0123456789abcdef"];

    uuid_unparse_lower(offer->uuid, uuid);
    snprintf(text, sizeof text, "gpuraid %s %s mounts", uuid, offer->name);
    for (unsigned i = 0; i < offer->lineage.count; i++)
        snprintf(text + strlen(text), sizeof text - strlen(text), "%c%016" PRIx64, i ? ',' : '=',
                 digest_of(offer->lineage.ids[i]));
    begin_reply(exchange, NBD_REP_INFO, 2 + strlen(text));
    put(exchange->out, 2, NBD_INFO_DESCRIPTION);
    fputs(text, exchange->out);
}

/* Every client is told the same, whichever items it asks for. */
static void answer_info(struct exchange *exchange)
{
    struct text name = take_string(exchange);

    take(exchange, 2 * take_number(exchange, 2));

    const struct offer *offer = named_offer(exchange, name);

    if (!offer)
        return;
    begin_reply(exchange, NBD_REP_INFO, 12);
    put(exchange->out, 2, NBD_INFO_EXPORT);
    put_size_and_flags(exchange, offer);
    begin_reply(exchange, NBD_REP_INFO, 14);
    put(exchange->out, 2, NBD_INFO_BLOCK_SIZE);
    put(exchange->out, 4, 1);
    put(exchange->out, 4, offer->limits.block_size);
    put(exchange->out, 4, offer->limits.max_payload);
    put_description(exchange, offer);
    begin_reply(exchange, NBD_REP_ACK, 0);
    if (exchange->handshake->option == NBD_OPT_GO)
        agree(exchange->handshake, offer);
}

static void answer_structured_reply(struct exchange *exchange)
{
    if (!well_formed(exchange))
        return;
    exchange->handshake->terms.structured = true;
    begin_reply(exchange, NBD_REP_ACK, 0);
}

/* A list also takes no query at all, or the bare namespace, to mean everything. */
static bool queries_match(struct exchange *exchange, bool listing)
{
    uint64_t count = take_number(exchange, 4);
    bool match = listing && !count;

    for (; count && !exchange->overrun; count--) {
        struct text query = take_string(exchange);

        match |= text_is(query, allocation) || (listing && text_is(query, "base:"));
    }
    return match;
}

static void answer_meta_context(struct exchange *exchange)
{
    struct handshake *handshake = exchange->handshake;
    bool listing = handshake->option == NBD_OPT_LIST_META_CONTEXT;
    struct text name = take_string(exchange);
    bool match = queries_match(exchange, listing);

    if (!listing)
        handshake->allocation_for[0] = '\0';
    if (!listing && !handshake->terms.structured) {
        refuse(exchange, NBD_REP_ERR_INVALID, "ask for structured replies first");
        return;
    }

    const struct offer *offer = named_offer(exchange, name);

    if (!offer)
        return;
    if (match) {
        begin_reply(exchange, NBD_REP_META_CONTEXT, 4 + strlen(allocation));
        put(exchange->out, 4, listing ? 0 : ALLOCATION_CONTEXT);
        fputs(allocation, exchange->out);
    }
    if (match && !listing)
        memcpy(handshake->allocation_for, offer->name, sizeof offer->name);
    begin_reply(exchange, NBD_REP_ACK, 0);
}

static void answer_starttls(struct exchange *exchange)
{
    if (exchange->handshake->tls == TLS_NEVER) {
        refuse(exchange, NBD_REP_ERR_UNSUP, "the Unix socket has no TLS");
    } else if (exchange->handshake->tls == TLS_STARTED) {
        refuse(exchange, NBD_REP_ERR_INVALID, "TLS has been started already");
    } else if (well_formed(exchange)) {
        begin_reply(exchange, NBD_REP_ACK, 0);
        exchange->handshake->phase = HANDSHAKE_STARTTLS;
    }
}

/* The option's data is not looked at, so the answer tells nothing, and nothing is remembered. */
static void demand_tls(const struct exchange *exchange)
{
    if (exchange->handshake->option == NBD_OPT_EXPORT_NAME)
        exchange->handshake->phase = HANDSHAKE_ENDED; /* this option has no way to refuse */
    else
        refuse(exchange, NBD_REP_ERR_TLS_REQD, "TLS is required");
}

static void answer_option(struct exchange *exchange)
{
    switch (exchange->handshake->option) {
    case NBD_OPT_EXPORT_NAME:
        answer_export_name(exchange);
        break;
    case NBD_OPT_ABORT:
        begin_reply(exchange, NBD_REP_ACK, 0);
        exchange->handshake->phase = HANDSHAKE_ENDED;
        break;
    case NBD_OPT_STARTTLS:
        answer_starttls(exchange);
        break;
    case NBD_OPT_LIST:
        answer_list(exchange);
        break;
    case NBD_OPT_INFO:
    case NBD_OPT_GO:
        answer_info(exchange);
        break;
    case NBD_OPT_STRUCTURED_REPLY:
        answer_structured_reply(exchange);
        break;
    case NBD_OPT_LIST_META_CONTEXT:
    case NBD_OPT_SET_META_CONTEXT:
        answer_meta_context(exchange);
        break;
    default:
        refuse(exchange, NBD_REP_ERR_UNSUP, "gpuraid does not have this option");
    }
}

static void answer_in_clear(struct exchange *exchange)
{
    struct handshake *handshake = exchange->handshake;

    if (handshake->option == NBD_OPT_STARTTLS || handshake->option == NBD_OPT_ABORT)
        answer_option(exchange);
    else
        demand_tls(exchange);
    if (handshake->phase != HANDSHAKE_STARTTLS && handshake->option != NBD_OPT_ABORT &&
        ++handshake->refused_in_clear == MAX_OPTIONS_IN_CLEAR)
        handshake->phase = HANDSHAKE_ENDED;
}

static void read_flags(struct exchange *exchange)
{
    uint64_t flags = take_number(exchange, 4);

    exchange->handshake->no_zeroes = flags & NBD_FLAG_NO_ZEROES;
    if (flags & ~(uint64_t)(NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES))
        exchange->handshake->phase = HANDSHAKE_ENDED;
    /* The protocol has no TLS for a client without this flag. */
    if (exchange->handshake->tls == TLS_REQUIRED && !(flags & NBD_FLAG_FIXED_NEWSTYLE)) {
        exchange->handshake->refused_in_clear++;
        exchange->handshake->phase = HANDSHAKE_ENDED;
    }
}

static void read_option_head(struct exchange *exchange)
{
    struct handshake *handshake = exchange->handshake;
    uint64_t magic = take_number(exchange, 8);

    handshake->option = (uint32_t)take_number(exchange, 4);
    handshake->wanted = take_number(exchange, 4);
    handshake->phase = HANDSHAKE_ENDED;
    if (magic != NBD_OPTION_MAGIC)
        return;
    if (handshake->wanted <= MAX_OPTION_BYTES)
        handshake->phase = HANDSHAKE_OPTION_DATA;
    else if (handshake->option != NBD_OPT_EXPORT_NAME)
        refuse(exchange, NBD_REP_ERR_TOO_BIG, "the option is longer than 16 KiB");
}

void handshake_begin(struct handshake *handshake, bool needs_tls, FILE *out)
{
    *handshake = (struct handshake){
        .phase = HANDSHAKE_FLAGS, .wanted = 4, .tls = needs_tls ? TLS_REQUIRED : TLS_NEVER};
    put(out, 8, NBD_GREETING_MAGIC);
    put(out, 8, NBD_OPTION_MAGIC);
    put(out, 2, NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES);
}

void handshake_step(struct handshake *handshake, const uint8_t *bytes, const struct offers *offers,
                    FILE *out)
{
    struct exchange exchange = {handshake, offers, {bytes, handshake->wanted}, false, out};
    enum handshake_phase phase = handshake->phase;

    handshake->phase = HANDSHAKE_OPTION;
    handshake->wanted = OPTION_HEAD_BYTES;
    if (phase == HANDSHAKE_FLAGS)
        read_flags(&exchange);
    else if (phase == HANDSHAKE_OPTION)
        read_option_head(&exchange);
    else if (handshake->tls == TLS_REQUIRED)
        answer_in_clear(&exchange);
    else
        answer_option(&exchange);
}

void handshake_secure(struct handshake *handshake)
{
    assert(handshake->phase == HANDSHAKE_STARTTLS);
    *handshake = (struct handshake){.phase = HANDSHAKE_OPTION,
                                    .wanted = OPTION_HEAD_BYTES,
                                    .tls = TLS_STARTED,
                                    .no_zeroes = handshake->no_zeroes};
}
