# libunbent.so, the command, and how they are installed.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The linker takes from the other layers only what these reach.
add_library(unbent_library SHARED $<TARGET_OBJECTS:unbent_api> $<TARGET_OBJECTS:unbent_bisect>
                                  $<TARGET_OBJECTS:unbent_io> $<TARGET_OBJECTS:unbent_base>)
add_library(unbent::unbent ALIAS unbent_library)
set_target_properties(unbent_library PROPERTIES OUTPUT_NAME unbent EXPORT_NAME unbent LINKER_LANGUAGE CXX
                                                LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_libraries(unbent_library PRIVATE unbent_api)
target_link_options(unbent_library PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map
                                           LINKER:-Bsymbolic-functions LINKER:--as-needed)
target_compile_features(unbent_library INTERFACE cxx_std_20)
target_include_directories(unbent_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/cli/*.cc)
file(READ src/cli/page.html page_html)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/cli/page.html)
configure_file(cmake/page_template.cc.in page_template.cc @ONLY)
add_executable(unbent_cli ${PROJECT_BINARY_DIR}/page_template.cc ${cli_sources})
set_target_properties(unbent_cli PROPERTIES OUTPUT_NAME unbent)
target_include_directories(unbent_cli PRIVATE src)
target_compile_definitions(unbent_cli PRIVATE UNBENT_VERSION="${PROJECT_VERSION}")
# Optimising CLI11 and the JSON library doubles the time to compile, and only requests are hot.
target_compile_options(unbent_cli PRIVATE -O0)
set_source_files_properties(src/cli/serve/http.cc src/cli/serve/listener.cc src/cli/serve/protocol.cc
                            PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(src/cli/serve/listener.cc PROPERTIES COMPILE_DEFINITIONS
                            "BOOST_BEAST_USE_STD_STRING_VIEW;BOOST_ASIO_DISABLE_BOOST_DATE_TIME;BOOST_ASIO_DISABLE_CO_AWAIT")
target_link_libraries(unbent_cli PRIVATE unbent::unbent fmt::fmt Threads::Threads ${zlib_LINK_LIBRARIES})

if(NOT SKBUILD)
  set_target_properties(unbent_library PROPERTIES VERSION ${PROJECT_VERSION}
                                                  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(unbent_cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(TARGETS unbent_cli)
  install(TARGETS unbent_library EXPORT unbent)
  install(DIRECTORY include/unbent TYPE INCLUDE)
  install(EXPORT unbent FILE unbent-config.cmake NAMESPACE unbent:: DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/unbent)
  write_basic_package_version_file(unbent-config-version.cmake COMPATIBILITY SameMinorVersion)
  install(FILES ${PROJECT_BINARY_DIR}/unbent-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/unbent)
endif()
