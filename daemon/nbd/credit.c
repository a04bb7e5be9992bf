#include "daemon/nbd/credit.h"

#include <pthread.h>

#define MOST_CREDITS 1024
#define PAYLOAD_ROOM_A_CREDIT (64 * KIB)

/* Kept for the next request, so that none allocates once the stock has been used. */
struct idle {
    struct idle *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct idle *idle;
static unsigned connections, lent;

void credit_join(void)
{
    pthread_mutex_lock(&mutex);
    connections++;
    pthread_mutex_unlock(&mutex);
}

void credit_leave(void)
{
    pthread_mutex_lock(&mutex);
    connections--;
    pthread_mutex_unlock(&mutex);
}

void *credit_borrow(size_t payload_room, unsigned borrowed)
{
    size_t stock = MIN(payload_room / PAYLOAD_ROOM_A_CREDIT, MOST_CREDITS);
    void *buffer = NULL;

    pthread_mutex_lock(&mutex);
    if (lent < stock && borrowed < divide_up(stock, connections)) {
        lent++;
        buffer = idle ?: must(malloc(SMALL_BYTES));
        idle = idle ? idle->next : NULL;
    }
    pthread_mutex_unlock(&mutex);
    return buffer;
}

void credit_return(void *buffer)
{
    struct idle *returned = buffer;

    pthread_mutex_lock(&mutex);
    returned->next = idle;
    idle = returned;
    lent--;
    pthread_mutex_unlock(&mutex);
}
