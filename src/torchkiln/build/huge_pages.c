/* Preloaded into GCC and nvcc's cicc, which map their own heaps and so get no huge pages from malloc. */

#define _GNU_SOURCE
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *mmap(void *address, size_t length, int protection, int flags, int file, off_t offset) {
  void *mapped = (void *)syscall(SYS_mmap, address, length, protection, flags, file, offset);
  if (mapped != MAP_FAILED && (flags & MAP_ANONYMOUS)) {
    int before = errno;
    madvise(mapped, length, MADV_HUGEPAGE); /* A kernel without them refuses, and no harm is done. */
    errno = before;
  }
  return mapped;
}
