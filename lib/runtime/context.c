/* The fortified longjmp() refuses to cross stacks, which is all that it is used for here. */
#undef _FORTIFY_SOURCE

#include "runtime/context.h"

#include "runtime/util.h"

#include <sanitizer/common_interface_defs.h>
#include <sanitizer/tsan_interface.h>
#include <setjmp.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <ucontext.h>

/* Defined only in a build with AddressSanitizer, which must be told of each switch. */
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

/* Likewise with ThreadSanitizer, which follows a jump only within one of its own fibers. */
#pragma weak __tsan_get_current_fiber
#pragma weak __tsan_create_fiber
#pragma weak __tsan_destroy_fiber
#pragma weak __tsan_switch_to_fiber

#define STACK_BYTES (256 * KIB)
#define GUARD_BYTES (64 * KIB)

struct context {
    void (*entry)(void *arg);
    void *arg;
    char *mapping;
    const void *stack;
    size_t stack_bytes;
    void *tsan_fiber;
    bool started;
    sigjmp_buf resume; /* unlike swapcontext(), a jump costs no system call */
};

static _Thread_local struct context *leaving, *entering;

/* Not inlined, since the context may have resumed on another thread. */
__attribute__((noinline)) static void finish_switch(void *fake_stack)
{
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(fake_stack, &leaving->stack, &leaving->stack_bytes);
}

static void start(void)
{
    finish_switch(NULL);
    entering->entry(entering->arg);
}

static void enter(struct context *to)
{
    static _Thread_local ucontext_t first;

    if (__tsan_switch_to_fiber)
        __tsan_switch_to_fiber(to->tsan_fiber, 0);
    if (to->started)
        siglongjmp(to->resume, 1);
    to->started = true;
    getcontext(&first);
    first.uc_stack = (stack_t){.ss_sp = to->mapping + GUARD_BYTES, .ss_size = STACK_BYTES};
    makecontext(&first, start, 0);
    setcontext(&first);
}

void context_switch(struct context *from, struct context *to)
{
    void *fake_stack = NULL;

    leaving = from;
    entering = to;
    if (sigsetjmp(from->resume, 0) == 0) {
        if (__sanitizer_start_switch_fiber)
            __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_bytes);
        enter(to);
    }
    finish_switch(fake_stack);
}

struct context *context_new(void (*entry)(void *arg), void *arg)
{
    struct context *context = NEW(struct context, 1);
    char *mapping = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

    if (mapping == MAP_FAILED || mprotect(mapping, GUARD_BYTES, PROT_NONE) < 0)
        abort();
    context->entry = entry;
    context->arg = arg;
    context->mapping = mapping;
    context->stack = mapping + GUARD_BYTES;
    context->stack_bytes = STACK_BYTES;
    if (__tsan_create_fiber)
        context->tsan_fiber = __tsan_create_fiber(0);
    return context;
}

struct context *context_of_thread(void)
{
    struct context *context = NEW(struct context, 1);

    context->started = true;
    if (__tsan_get_current_fiber)
        context->tsan_fiber = __tsan_get_current_fiber();
    return context;
}

void context_free(struct context *context)
{
    if (context->mapping && __tsan_destroy_fiber)
        __tsan_destroy_fiber(context->tsan_fiber);
    if (context->mapping)
        munmap(context->mapping, GUARD_BYTES + STACK_BYTES);
    free(context);
}
