// Stands in for the miniature's c10/Text.cpp, which needs the headers of Microsoft's C++ library.
#include <c10/Export.h>
#include <stdio.h>
#include <string.h>

namespace c10 {
C10_EXPORT bool same_text(const char* left, const char* right) { return strcmp(left, right) == 0; }

C10_EXPORT int digits(long number) { return snprintf(nullptr, 0, "%ld", number); }
}  // namespace c10
