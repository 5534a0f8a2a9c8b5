/* Apple's compiler understands OpenMP, but has neither its header nor its runtime. This is all of the
   header that the kernels use. libomp.py finds a runtime. */
#ifndef LOSSEXT_OMP_H
#define LOSSEXT_OMP_H

enum { omp_pause_soft = 1 };
int omp_get_max_threads(void);
int omp_get_thread_num(void);
void omp_set_num_threads(int count);
int omp_pause_resource_all(int kind);

/* From version 19, clang ends a loop by calling this. It does nothing, and older runtimes lack it. */
__attribute__((visibility("hidden"))) void __kmpc_dispatch_deinit(void *place, int thread) {}

#endif
