# The fuzzers, and the test that replays what they have found.
if(UNBENT_TESTS)
  target_sources(api_test PRIVATE fuzz/targets.cc)
  target_include_directories(api_test PRIVATE fuzz)
endif()

if(UNBENT_FUZZ)
  foreach(name model tensor_file)
    add_executable(${name}_fuzzer fuzz/${name}_fuzzer.cc fuzz/targets.cc)
    target_link_libraries(${name}_fuzzer PRIVATE unbent_api)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  endforeach()
  # Counting the branches of the kernels' loops would cost much and teach little.
  foreach(layer base sym ir ops engine_file onnx engine passes runtime lowering cpu compile io stream bisect api)
    target_compile_options(unbent_${layer} PRIVATE -O1 -fsanitize=fuzzer-no-link)
  endforeach()
endif()
