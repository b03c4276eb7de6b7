#include <ATen/Registry.h>

#if defined(USE_KINETO) && !defined(LIBKINETO_NOCUPTI)
#include <cupti_version.h>
#include <cupti_activity.h>

// The call that Kineto starts tracing with, so that it is linked as in the real library.
C10_EXPORT int start_tracing() { return cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL); }

unsigned at::cupti_version() {
  uint32_t version = 0;
  cuptiGetVersion(&version);
  return version;
}
#else
unsigned at::cupti_version() { return 0; }
#endif
