#pragma once

namespace c10 {
bool same_text(const char* left, const char* right);
int digits(long number);
}
