# macOS as PyTorch 2.6 treats it.
set(CMAKE_MACOSX_RPATH ON)

if(CMAKE_OSX_ARCHITECTURES MATCHES "^(x86_64|arm64)$")
  message(FATAL_ERROR "Upstream would take this for a cross build, and compile protoc into its source folder.")
endif()

# MPS needs an SDK from 12.3 on, which xcrun must report. Otherwise it goes off without a warning.
execute_process(COMMAND xcrun --sdk macosx --show-sdk-version OUTPUT_VARIABLE sdk_version OUTPUT_STRIP_TRAILING_WHITESPACE)
execute_process(COMMAND xcrun --sdk macosx --show-sdk-path OUTPUT_VARIABLE sdk OUTPUT_STRIP_TRAILING_WHITESPACE)
find_library(mps_framework MetalPerformanceShadersGraph PATHS "${sdk}/System/Library/Frameworks" NO_DEFAULT_PATH)
if(mps_framework AND sdk_version VERSION_GREATER_EQUAL 12.3)
  set(MPS_FOUND ON)
endif()

set(USE_DISTRIBUTED OFF CACHE STRING "Build torch.distributed")

# Accelerate is found by a header, and reports another name than the one that selects it.
# Nothing tests how its functions return their results, so BLAS_F2C and BLAS_USE_CBLAS_DOT stay as they were given.
if(BLAS STREQUAL "vecLib")
  set(accelerate "${CMAKE_OSX_SYSROOT}/System/Library/Frameworks/Accelerate.framework/Versions/Current")
  find_path(vecLib_INCLUDE_DIR vecLib.h REQUIRED NO_DEFAULT_PATH
    PATHS "${accelerate}/Frameworks/vecLib.framework/Versions/Current/Headers")
  list(APPEND cpu_dependencies -lcblas "-framework Accelerate")
  set(BLAS_INFO veclib)
endif()

# The first flags that upstream tries for Apple's clang name no folder for omp.h. They pass if the C++ flags have one.
find_library(OpenMP_libomp_LIBRARY omp)
if(OpenMP_libomp_LIBRARY)
  set(OpenMP_CXX_FLAGS "-Xpreprocessor -fopenmp")
  set(OpenMP_CXX_LIB_NAMES libomp)
endif()
