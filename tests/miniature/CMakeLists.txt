cmake_minimum_required(VERSION 3.24)
project(Torch C CXX)

# The files that are OPTIONAL come with a release; see ../miniature_releases.
file(STRINGS version.txt release)
include(cmake/EnvVarForwarding.cmake)
include(cmake/PreBuildSteps.cmake OPTIONAL)
if(APPLE)
  include(cmake/Apple.cmake)
endif()
include(cmake/Options.cmake)
if(WIN32)
  include(cmake/Windows.cmake)
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# As upstream does, leave the toolchain's folders in the search path.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
if(APPLE)
  set(origin "@loader_path")
else()
  set(origin "$ORIGIN")
endif()
set(CMAKE_INSTALL_RPATH "${origin}")
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  if(NOT DEFINED GLIBCXX_USE_CXX11_ABI)
    set(GLIBCXX_USE_CXX11_ABI 1)
  endif()
  set(TORCH_CXX_FLAGS "-D_GLIBCXX_USE_CXX11_ABI=${GLIBCXX_USE_CXX11_ABI}")
  string(APPEND CMAKE_CXX_FLAGS " ${TORCH_CXX_FLAGS}")
  string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,--no-as-needed")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
include(cmake/LinkerScript.cmake OPTIONAL)
include(cmake/Cuda.cmake)
include(cmake/FlashAttention.cmake OPTIONAL)
include(cmake/Codegen.cmake OPTIONAL)
include(cmake/Dependencies.cmake)
include(cmake/Kineto.cmake)
include(cmake/Describe.cmake)
include_directories(. aten/src "${PROJECT_BINARY_DIR}" "${PROJECT_BINARY_DIR}/aten/src")

if(USE_MPS)
  # Only now, after the checks that passed with the flags for C++.
  string(APPEND CMAKE_OBJCXX_FLAGS " ${OpenMP_CXX_FLAGS} -DUSE_MPS -fno-objc-arc")
  enable_language(OBJC OBJCXX)
  list(APPEND system_sources aten/src/ATen/mps/Threads.mm)
endif()

add_library(c10 SHARED c10/Text.cpp)

set(generated "${PROJECT_BINARY_DIR}/aten/src/ATen/RegisterCPU.cpp")
add_custom_command(
  OUTPUT "${generated}"
  COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/tools/generate.py" "${generated}"
  DEPENDS tools/generate.py)
file(GLOB operators CONFIGURE_DEPENDS aten/src/ATen/native/*.cpp)
add_library(torch_cpu SHARED
  aten/src/ATen/Registry.cpp aten/src/ATen/Version.cpp torch/csrc/profiler/kineto_shim.cpp
  ${operators} ${system_sources} "${generated}")
target_link_libraries(torch_cpu PUBLIC c10 PRIVATE ${cpu_dependencies})

add_library(torch SHARED torch/csrc/empty.c)
target_link_libraries(torch PUBLIC torch_cpu)
add_library(torch_global_deps SHARED torch/csrc/empty.c)
target_link_libraries(torch_global_deps PRIVATE ${global_dependencies})
set_target_properties(torch torch_global_deps PROPERTIES WINDOWS_EXPORT_ALL_SYMBOLS ON)
set(libraries c10 torch_cpu torch torch_global_deps torch_python)

if(USE_CUDA)
  add_library(torch_cuda SHARED aten/src/ATen/cuda/Hooks.cpp aten/src/ATen/native/cuda/Fill.cu)
  target_link_libraries(torch_cuda PUBLIC torch_cpu PRIVATE CUDA::cudart ${cuda_dependencies})
  target_link_libraries(torch PUBLIC torch_cuda)
  # The one library that links the driver. Nothing links it in turn.
  add_library(caffe2_nvrtc SHARED aten/src/ATen/cuda/Driver.cpp)
  target_link_libraries(caffe2_nvrtc PRIVATE CUDA::cuda_driver)
  if(MSVC)
    target_link_libraries(caffe2_nvrtc PRIVATE delayimp)
    target_link_options(caffe2_nvrtc PRIVATE /DELAYLOAD:nvcuda.dll)
  endif()
  list(APPEND libraries torch_cuda caffe2_nvrtc)
endif()

include(cmake/Nvshmem.cmake OPTIONAL)

add_library(torch_python SHARED torch/csrc/Module.cpp torch/csrc/cuda/Module.cpp)
target_link_libraries(torch_python PRIVATE torch Python::Module)
target_include_directories(torch_python PUBLIC ${PYTHON_INCLUDE_DIR})
target_compile_definitions(torch_python PRIVATE $<$<BOOL:${USE_CUDA}>:USE_CUDA>)
if(USE_CUDA)
  string(REGEX MATCHALL "code=[a-z0-9_]+" codes "${NVCC_FLAGS_EXTRA}")
  list(TRANSFORM codes REPLACE "code=" "")
  list(JOIN codes " " codes)
  set_source_files_properties(torch/csrc/cuda/Module.cpp PROPERTIES COMPILE_DEFINITIONS "CUDA_ARCH_FLAGS=\"${codes}\"")
endif()

install(TARGETS ${libraries} LIBRARY DESTINATION lib RUNTIME DESTINATION lib ARCHIVE DESTINATION lib)
install(FILES c10/Export.h c10/Text.h DESTINATION include/c10)
install(FILES aten/src/ATen/Registry.h DESTINATION include/ATen)

# Before 2.13, setup.py compiles this module itself.
if(SKBUILD OR release VERSION_GREATER_EQUAL 2.13)
  Python_add_library(_C MODULE WITH_SOABI torch/csrc/stub.c)
  target_link_libraries(_C PRIVATE torch_python)
  set_target_properties(_C PROPERTIES INSTALL_RPATH "${origin}/lib")
  install(TARGETS _C LIBRARY DESTINATION .)
  if(WIN32)
    install(FILES "${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}/_C.lib" DESTINATION lib)
  endif()
endif()

include(cmake/FileMirroring.cmake OPTIONAL)
include(cmake/PostBuildSteps.cmake OPTIONAL)
