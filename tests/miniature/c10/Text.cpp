#include <c10/Export.h>

#include <string>

namespace c10 {
// std::string leaves the C++ library's ABI in the symbol table.
C10_EXPORT std::string owned(const char* text) { return text; }

C10_EXPORT bool same_text(const char* left, const char* right) { return owned(left) == right; }
}  // namespace c10
