/* For LD_PRELOAD: counts allocations, in the first 8 bytes of the file HEAP_COUNT. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): glibc's own names. */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static atomic_ullong early, *count = &early;

__attribute__((constructor)) static void map_count(void)
{
    int fd = open(getenv("HEAP_COUNT") ?: "", O_RDWR);

    count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

void *malloc(size_t size)
{
    ++*count;
    return __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    ++*count;
    return __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    ++*count;
    return __libc_realloc(ptr, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    ++*count;
    return __libc_memalign(alignment, size);
}
