#include "uv.h"

unsigned uv_version(void) { return 1; }
