# Builds against an installed Unbent: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(frame_energy LANGUAGES C)

find_package(unbent 0.1 REQUIRED)

# A plugin needs the headers alone.
add_library(frame_energy MODULE frame_energy.c)
target_include_directories(frame_energy PRIVATE $<TARGET_PROPERTY:unbent::unbent,INTERFACE_INCLUDE_DIRECTORIES>)

add_executable(loudest loudest.c)
target_link_libraries(loudest PRIVATE unbent::unbent)
