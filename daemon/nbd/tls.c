#include "daemon/nbd/tls.h"

#include <ctype.h>
#include <errno.h>
#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>

/* NBD requires TLS 1.2. Each key exchange has forward secrecy, and is cheap: the loop's thread
 * computes it for strangers too, who would otherwise choose an 8192-bit group. */
#define PRIORITIES                                                                                 \
    "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2:-KX-ALL:+ECDHE-PSK:-GROUP-ALL:+GROUP-X25519:"      \
    "+GROUP-SECP256R1"

#define RECORD_BYTES (16 * KIB)
/* A record's header, padding and tag, and a key update before it. */
#define RECORD_OVERHEAD KIB
/* Several records go to the socket in one call. */
#define OUTBOX_BYTES (8 * RECORD_BYTES + 2 * RECORD_OVERHEAD)
#define SHOWN_CLAIM_BYTES 24

struct tls {
    int fd;
    gnutls_psk_server_credentials_t credentials;
    atomic_bool input_ended;

    /* The handshake's. */
    const struct keys *keys;
    struct key key; /* for an identity that has none, a random secret and no name */
    char claim[4 * SHOWN_CLAIM_BYTES + sizeof "..."];
    bool claimed, established;

    /* A key update from the peer changes the sender's state too, so GnuTLS gets one call at a time.
     * None of them blocks. */
    pthread_mutex_t mutex;
    gnutls_session_t session;
    bool receiving;

    /* The sender's. GnuTLS writes only here, so it never holds half a record or the caller's bytes,
     * and a payload can be reclaimed between any two calls. */
    uint8_t *outbox;
    size_t outbox_at, outbox_end;
    bool byte_uncounted;
};

/* GnuTLS must not see the end of the input that we cause, or it would refuse the last replies. */
static ssize_t pull(gnutls_transport_ptr_t arg, void *into, size_t bytes)
{
    const struct tls *tls = arg;

    ssize_t got = tls->input_ended ? 0 : recv(tls->fd, into, bytes, MSG_DONTWAIT);

    if (got || !tls->input_ended)
        return got;
    errno = EAGAIN;
    return -1;
}

static ssize_t push(gnutls_transport_ptr_t arg, const void *from, size_t bytes)
{
    struct tls *tls = arg;

    if (tls->receiving || bytes > OUTBOX_BYTES - tls->outbox_end) {
        errno = EIO;
        return -1;
    }
    memcpy(tls->outbox + tls->outbox_end, from, bytes);
    tls->outbox_end += bytes;
    return (ssize_t)bytes;
}

/* Whether the outbox is empty. If not, errno says why. */
static bool flush(struct tls *tls)
{
    while (tls->outbox_at < tls->outbox_end) {
        ssize_t sent = send(tls->fd, tls->outbox + tls->outbox_at, tls->outbox_end - tls->outbox_at,
                            MSG_DONTWAIT | MSG_NOSIGNAL);

        if (sent < 0)
            return false;
        tls->outbox_at += (size_t)sent;
    }
    tls->outbox_at = tls->outbox_end = 0;
    return true;
}

static void note_claim(struct tls *tls, const gnutls_datum_t *identity)
{
    char *at = tls->claim;
    /* One that is long enough to hold a key is not shown, in case a peer has mixed the two up. */
    unsigned shown =
        identity->size < 2 * MIN_KEY_BYTES ? MIN(identity->size, (unsigned)SHOWN_CLAIM_BYTES) : 0;

    for (unsigned i = 0; i < shown; i++) {
        unsigned char c = identity->data[i];

        at += snprintf(at, 5, c && (isalnum(c) || strchr("._-@", c)) ? "%c" : "\\x%02x", c);
    }
    snprintf(at, sizeof "...", "%s", identity->size > SHOWN_CLAIM_BYTES ? "..." : "");
    tls->claimed = true;
}

/* An identity that has no key gets a random one, so that it fails exactly as a wrong key does, and
 * a stranger cannot find out which exist. If GnuTLS asks again, as after a retried hello, the first
 * answer stands: there is then only one secret that the peer can prove, and it is that of `key`. */
static int find_key(gnutls_session_t session, const gnutls_datum_t *identity,
                    gnutls_datum_t *secret)
{
    struct tls *tls = gnutls_transport_get_ptr(session);

    if (!tls->claimed) {
        const struct key *key = keys_find(tls->keys, identity->data, identity->size);

        tls->key.secret_bytes = 32;
        if (gnutls_rnd(GNUTLS_RND_KEY, tls->key.secret, tls->key.secret_bytes))
            return -1;
        if (key)
            tls->key = *key;
        note_claim(tls, identity);
    }
    secret->size = (unsigned)tls->key.secret_bytes;
    secret->data = memcpy(must(gnutls_malloc(secret->size)), tls->key.secret, secret->size);
    return 0;
}

/* There are no session tickets, since one would outlive the revocation of its key. */
static int start_session(struct tls *tls)
{
    int result = gnutls_init(&tls->session, GNUTLS_SERVER | GNUTLS_NONBLOCK | GNUTLS_NO_TICKETS);

    if (result)
        return result;
    gnutls_transport_set_ptr(tls->session, tls);
    gnutls_transport_set_pull_function(tls->session, pull);
    gnutls_transport_set_push_function(tls->session, push);
    result = gnutls_psk_allocate_server_credentials(&tls->credentials);
    if (result)
        return result;
    gnutls_psk_set_server_credentials_function2(tls->credentials, find_key);
    return gnutls_credentials_set(tls->session, GNUTLS_CRD_PSK, tls->credentials)
               ?: gnutls_priority_set_direct(tls->session, PRIORITIES, NULL);
}

struct tls *tls_new(int fd, const struct keys *keys, const char **cause)
{
    struct tls *tls = NEW(struct tls, 1);

    tls->fd = fd;
    tls->keys = keys;
    tls->outbox = must(malloc(OUTBOX_BYTES));
    pthread_mutex_init(&tls->mutex, NULL);

    int result = start_session(tls);

    if (!result)
        return tls;
    *cause = gnutls_strerror(result);
    tls_free(tls);
    return NULL;
}

void tls_free(struct tls *tls)
{
    if (tls->session)
        gnutls_deinit(tls->session);
    if (tls->credentials)
        gnutls_psk_free_server_credentials(tls->credentials);
    pthread_mutex_destroy(&tls->mutex);
    explicit_bzero(&tls->key, sizeof tls->key);
    free(tls->outbox);
    free(tls);
}

int tls_shake_hands(struct tls *tls, const char **cause)
{
    int result = tls->established ? 0 : gnutls_handshake(tls->session);

    if (result && result != GNUTLS_E_AGAIN) {
        *cause = gnutls_strerror(result);
        gnutls_alert_send_appropriate(tls->session, result);
        flush(tls);
        return -1;
    }
    if (!result && !tls_key(tls)) {
        *cause = "it proved no key";
        return -1;
    }
    tls->established = !result;
    if (flush(tls))
        return tls->established ? 0 : POLLIN;
    *cause = strerror(errno);
    return errno == EAGAIN ? POLLOUT : -1;
}

const char *tls_claim(const struct tls *tls)
{
    return tls->claimed ? tls->claim : NULL;
}

const struct key *tls_key(const struct tls *tls)
{
    return *tls->key.identity ? &tls->key : NULL;
}

/* A request to renegotiate, which could change the identity, is an error like any other. */
ssize_t tls_receive(struct tls *tls, void *into, size_t bytes)
{
    pthread_mutex_lock(&tls->mutex);
    tls->receiving = true;

    ssize_t got = gnutls_record_recv(tls->session, into, bytes);

    tls->receiving = false;
    pthread_mutex_unlock(&tls->mutex);
    if (got == GNUTLS_E_AGAIN && tls->input_ended)
        return 0;
    errno = got == GNUTLS_E_AGAIN ? EAGAIN : EPROTO;
    return MAX(got, -1);
}

bool tls_has_input(struct tls *tls)
{
    pthread_mutex_lock(&tls->mutex);

    bool pending = gnutls_record_check_pending(tls->session);

    pthread_mutex_unlock(&tls->mutex);
    return pending;
}

void tls_end_input(struct tls *tls)
{
    tls->input_ended = true;
}

/* Up to a record of the bytes that come after the first `skip`. If no one part fills the record,
 * they are gathered in `room`. */
static struct iovec next_record(const struct iovec *parts, size_t count, size_t skip, uint8_t *room)
{
    size_t gathered = 0;

    for (size_t i = 0; i < count && gathered < RECORD_BYTES; i++) {
        size_t skipped = MIN(skip, parts[i].iov_len);
        size_t taken = MIN(parts[i].iov_len - skipped, RECORD_BYTES - gathered);
        uint8_t *from = (uint8_t *)parts[i].iov_base + skipped;

        if (taken == RECORD_BYTES)
            return (struct iovec){from, taken};
        memcpy(room + gathered, from, taken);
        gathered += taken;
        skip -= skipped;
    }
    return (struct iovec){room, gathered};
}

/* Encrypts into the outbox while that has room. Returns how many bytes it took, or -1. */
static ssize_t fill_outbox(struct tls *tls, const struct iovec *parts, size_t count)
{
    uint8_t room[RECORD_BYTES];
    size_t done = 0;

    while (OUTBOX_BYTES - tls->outbox_end >= RECORD_BYTES + RECORD_OVERHEAD) {
        struct iovec record = next_record(parts, count, done, room);

        if (!record.iov_len)
            break;
        pthread_mutex_lock(&tls->mutex);

        ssize_t taken = gnutls_record_send(tls->session, record.iov_base, record.iov_len);

        pthread_mutex_unlock(&tls->mutex);
        if (taken <= 0) {
            errno = EPROTO;
            return -1;
        }
        done += (size_t)taken;
    }
    return (ssize_t)done;
}

ssize_t tls_send(struct tls *tls, const struct iovec *parts, size_t count)
{
    ssize_t taken = tls->byte_uncounted ? 1 : fill_outbox(tls, parts, count);

    if (taken <= 0)
        return taken;
    tls->byte_uncounted = !flush(tls);
    return tls->byte_uncounted && errno != EAGAIN ? -1 : taken - tls->byte_uncounted;
}

void tls_say_goodbye(struct tls *tls)
{
    if (tls->established && flush(tls) && !gnutls_bye(tls->session, GNUTLS_SHUT_WR))
        flush(tls);
}
