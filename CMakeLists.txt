cmake_minimum_required(VERSION 3.25)
project(unbent VERSION 0.1.0 LANGUAGES CXX)

option(UNBENT_TESTS "Build the C++ tests and kernel benchmarks" OFF)
option(UNBENT_AVX512 "Compile the AVX-512 kernels" ON)
option(UNBENT_FUZZ "Build the libFuzzer targets, with Clang" OFF)
set(UNBENT_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")
include(CMakeDependentOption)
cmake_dependent_option(UNBENT_PYTHON "Build the Python package" ON Python_EXECUTABLE OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-psabi -fno-math-errno
                    -fno-semantic-interposition)

if(UNBENT_SANITIZE)
  # Optimising instrumented code takes longer than the tests run, except in the kernels.
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1")
  add_compile_options(-fsanitize=${UNBENT_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${UNBENT_SANITIZE})
endif()

include(cmake/dependencies.cmake)

# One static library for each layer, so that a test builds only what it uses.
function(unbent_layer name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${folder}/*.cc)
  # A folder that is a layer of its own comes first, and is left out of the one around it.
  list(REMOVE_ITEM sources ${layered_sources})
  set(layered_sources ${layered_sources} ${sources} PARENT_SCOPE)
  if(sources)
    add_library(unbent_${name} STATIC ${sources})
    target_include_directories(unbent_${name} PUBLIC include src)
    target_link_libraries(unbent_${name} PUBLIC ${ARGN})
  else()
    add_library(unbent_${name} INTERFACE)
    target_link_libraries(unbent_${name} INTERFACE ${ARGN})
  endif()

  file(GLOB_RECURSE tests CONFIGURE_DEPENDS tests/cpp/${folder}/*.cc)
  if(UNBENT_TESTS AND tests)
    add_executable(${name}_test ${tests})
    target_include_directories(${name}_test PRIVATE tests/cpp)
    target_compile_options(${name}_test PRIVATE -O0)
    target_link_libraries(${name}_test PRIVATE unbent_${name} GTest::gtest_main)
    add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    add_dependencies(cpp_tests ${name}_test)
  endif()
endfunction()

if(UNBENT_TESTS)
  enable_testing()
  add_custom_target(cpp_tests)
endif()

unbent_layer(base base fmt::fmt Threads::Threads)
unbent_layer(sym sym unbent_base)
unbent_layer(ir ir unbent_sym)
unbent_layer(ops ops unbent_ir ${RE2_LIBRARY})
unbent_layer(engine_file engine/file unbent_base)
unbent_layer(onnx onnx unbent_ops unbent_engine_file ${CMAKE_DL_LIBS})
unbent_layer(engine engine unbent_onnx)
unbent_layer(passes passes unbent_ops)
unbent_layer(kernels kernels/cpu unbent_base hwy::hwy)
unbent_layer(runtime runtime unbent_sym)
unbent_layer(lowering backends/common unbent_passes unbent_runtime)
unbent_layer(cpu backends/cpu unbent_lowering unbent_kernels)
# The CPU's lowerings list themselves, so nothing else would keep the linker from dropping them.
unbent_layer(compile compile "$<LINK_LIBRARY:WHOLE_ARCHIVE,unbent_cpu>" unbent_engine ${CMAKE_DL_LIBS})
unbent_layer(io io unbent_onnx ${ZIP_LIBRARY} ${zlib_LINK_LIBRARIES})  # a static libzip needs zlib
unbent_layer(stream stream unbent_compile)
unbent_layer(generate generate unbent_compile)
unbent_layer(bisect bisect unbent_compile unbent_io)
unbent_layer(api api unbent_stream unbent_generate unbent_bisect)
set_source_files_properties(src/compile/cuda_module.cc PROPERTIES COMPILE_DEFINITIONS UNBENT_VERSION="${PROJECT_VERSION}")

file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS
     include/unbent/dtype.h src/base/* src/sym/* src/ir/* src/ops/* src/onnx/* src/passes/* src/engine/*
     src/compile/*)
add_custom_command(OUTPUT compiler_digest.cc DEPENDS ${compiler_sources} cmake/compiler_digest.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${compiler_sources}" -DOUTPUT=compiler_digest.cc
          -P ${PROJECT_SOURCE_DIR}/cmake/compiler_digest.cmake)
target_sources(unbent_compile PRIVATE compiler_digest.cc)

if(UNBENT_SANITIZE)
  target_compile_options(unbent_kernels PRIVATE -O1)
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # Highway marks its NEON functions "+crypto", and GCC will not inline them into implicit constructors
  # that lack the mark. No kernel uses a cryptographic instruction.
  target_compile_options(unbent_kernels PRIVATE -march=armv8-a+crypto)
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set_source_files_properties(src/base/digest_avx2.cc PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
# Positions must round as the plain definition's do, since the nearest pixel depends on their last bit.
set_source_files_properties(src/kernels/cpu/move/grid_sample.cc src/kernels/cpu/move/boxes.cc
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
# These leave it to the compiler to vectorise loops of any length. No kernel reads floating-point exception flags.
set_source_files_properties(
  src/kernels/cpu/map/cast_loops.cc src/kernels/cpu/map/simple_loops.cc src/kernels/cpu/reduce/fibres.cc
  src/kernels/cpu/map/paired_loops.cc src/kernels/cpu/reduce/prefix_scan.cc src/kernels/cpu/reduce/byte_sums.cc
  src/kernels/cpu/product/formats/int8_vectors.cc
  PROPERTIES COMPILE_OPTIONS "-fno-trapping-math;-ftree-vectorize")
if(UNBENT_AVX512)
  target_compile_definitions(unbent_kernels PRIVATE UNBENT_AVX512)
endif()

if(UNBENT_TESTS)
  file(GLOB kernel_benchmarks CONFIGURE_DEPENDS bench/kernels/*.cc)
  foreach(source ${kernel_benchmarks})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} EXCLUDE_FROM_ALL ${source})
    target_link_libraries(${name} PRIVATE unbent_kernels benchmark::benchmark_main)
  endforeach()
  # A process keeps one target, and the best one is tested above.
  foreach(target baseline avx2 avx2_vnni avx512)
    add_test(NAME kernels_${target} COMMAND kernels_test)
    set_tests_properties(kernels_${target} PROPERTIES ENVIRONMENT UNBENT_CPU_TARGET=${target}
                                                      SKIP_REGULAR_EXPRESSION "but this machine has")
  endforeach()
  add_executable(fma_peak bench/fma_peak.cc)
  target_link_libraries(fma_peak PRIVATE Threads::Threads)
  add_executable(many_cores bench/many_cores/main.cc bench/many_cores/record.cc)
  set_source_files_properties(bench/many_cores/main.cc PROPERTIES COMPILE_OPTIONS -O0)
  target_link_libraries(many_cores PRIVATE unbent_api)
endif()

include(cmake/fuzz.cmake)
include(cmake/product.cmake)
include(cmake/cuda.cmake)
if(UNBENT_PYTHON)
  include(cmake/python.cmake)
endif()
