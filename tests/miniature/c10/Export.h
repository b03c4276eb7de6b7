#pragma once

#ifdef _WIN32
#define C10_EXPORT __declspec(dllexport)
#else
#define C10_EXPORT __attribute__((visibility("default")))
#endif
