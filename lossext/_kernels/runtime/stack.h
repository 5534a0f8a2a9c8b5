/* A task keeps its buffers on the stack, and a thread may have been given a very small one. */
#ifndef LOSSEXT_STACK_H
#define LOSSEXT_STACK_H

#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__)
#include <pthread.h>
#include <stdlib.h>
#include <ucontext.h>

#define LX_STACK_BYTES (512 << 10) /* several times what the deepest task takes */

static _Thread_local char *lx_stack_end;
static _Thread_local struct { void (*function)(void *); void *argument; } lx_pending;

static void lx_run_pending(void) { lx_pending.function(lx_pending.argument); }

static size_t lx_stack_left(void) {
    pthread_attr_t own;
    size_t size;
    if (!lx_stack_end && !pthread_getattr_np(pthread_self(), &own)) {
        pthread_attr_getstack(&own, (void **)&lx_stack_end, &size);
        pthread_attr_destroy(&own);
    }
    return (size_t)__builtin_frame_address(0) - (size_t)lx_stack_end;
}

/* Call the function, on a stack from the heap if the thread's own has too little left. */
__attribute__((noinline, unused))
static void lx_call_with_room(void (*function)(void *), void *argument) {
    ucontext_t *const contexts = /* the caller's and the function's, and then the stack */
        lx_stack_left() < LX_STACK_BYTES ? malloc(2 * sizeof(ucontext_t) + LX_STACK_BYTES) : NULL;
    if (!contexts) {
        function(argument);
        return;
    }
    lx_pending.function = function, lx_pending.argument = argument;
    getcontext(&contexts[1]);
    contexts[1].uc_stack = (stack_t){.ss_sp = contexts + 2, .ss_size = LX_STACK_BYTES};
    contexts[1].uc_link = &contexts[0];
    makecontext(&contexts[1], lx_run_pending, 0);
    swapcontext(&contexts[0], &contexts[1]);
    free(contexts);
}
#else
#define lx_call_with_room(function, argument) (function)(argument)
#endif

#endif
