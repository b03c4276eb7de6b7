# Stands in for SLEEF's build, with the target and the header that PyTorch expects of it.
configure_file(include/sleef.h "${CMAKE_BINARY_DIR}/include/sleef.h" COPYONLY)
configure_file(lib/libsleef.so.3 libsleef.so.3 COPYONLY)
add_library(sleef SHARED IMPORTED GLOBAL)
set_target_properties(sleef PROPERTIES
  IMPORTED_LOCATION "${CMAKE_CURRENT_BINARY_DIR}/libsleef.so.3"
  IMPORTED_SONAME libsleef.so.3)
install(FILES include/sleef.h DESTINATION include)
