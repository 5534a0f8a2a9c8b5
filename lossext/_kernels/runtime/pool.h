/* What the threads need from OpenMP and the system, and stand-ins where they lack it. */
#ifndef LOSSEXT_POOL_H
#define LOSSEXT_POOL_H

#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_max_threads() 1
#define omp_set_num_threads(n) ((void)0)
#endif

#ifdef _WIN32
__declspec(dllimport) int __stdcall SwitchToThread(void);
#define lx_yield() SwitchToThread()
#else
#include <sched.h>
#define lx_yield() sched_yield()
#endif

/* A thread that observes a count also sees what was written before each addition to it. */
#define lx_fetch_add(counter, n) __atomic_fetch_add(counter, n, __ATOMIC_ACQ_REL)
#define lx_observe(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)

#define LX_MOST_THREADS 1024

#if defined(_OPENMP) && !defined(_WIN32)
#include <pthread.h>
#include <stdlib.h>

static _Thread_local int lx_started; /* OpenMP keeps a pool for each calling thread */

static void *lx_wait_at(void *gate) {
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

/* The bytes of a worker's stack, as the environment asks for them, or 0. The unit defaults to K. */
static size_t lx_worker_stack(void) {
    const char *text = getenv("OMP_STACKSIZE") ? getenv("OMP_STACKSIZE") : getenv("GOMP_STACKSIZE");
    char *unit;
    if (!text) return 0;
    size_t size = strtoull(text, &unit, 10);
    while (*unit == ' ') unit++;
    int letter = *unit | ' '; /* in lower case */
    return size << (letter == 'b' ? 0 : letter == 'm' ? 20 : letter == 'g' ? 30 : 10);
}

/* OpenMP ends the process when a limit on memory or processes stops a thread from starting, so a
   pool's threads are tried out first. */
static int lx_can_start(int count) {
    if (count <= lx_started) return 1;
    pthread_attr_t like_workers;
    pthread_attr_init(&like_workers);
    if (lx_worker_stack()) pthread_attr_setstacksize(&like_workers, lx_worker_stack());
    pthread_t threads[LX_MOST_THREADS];
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    int made = 1;
    pthread_mutex_lock(&gate);
    while (made < count && !pthread_create(&threads[made], &like_workers, lx_wait_at, &gate)) made++;
    pthread_attr_destroy(&like_workers);
    pthread_mutex_unlock(&gate);
    for (int k = 1; k < made; k++) pthread_join(threads[k], NULL);
    return made == count;
}

/* The count can fall too, since libgomp ends the workers that a smaller pool leaves out. */
#define lx_note_started(count) (lx_started = (count))
#define lx_release_pool() (lx_started = 0, (void)omp_pause_resource_all(omp_pause_soft))

/* LLVM's and Intel's runtimes, which can also stand in for libgomp, only put workers to sleep. */
#ifdef __clang__
#define lx_keeps_workers() 1
#else
extern int kmp_get_blocktime(void) __attribute__((weak));
#define lx_keeps_workers() (&kmp_get_blocktime != NULL)
#endif
#else
#define lx_keeps_workers() 0
#define lx_can_start(count) 1
#define lx_note_started(count) ((void)0)
#define lx_release_pool() ((void)0)
#endif

#endif
