#include <c10/Export.h>
#include <cuda.h>

extern "C" C10_EXPORT int driver_version() {
  int version = 0;
  cuDriverGetVersion(&version);
  return version;
}
