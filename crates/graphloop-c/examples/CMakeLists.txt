# cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(graphloop_examples C CXX)

find_package(graphloop 0.2 REQUIRED)

add_executable(loop_c loop.c)
target_link_libraries(loop_c PRIVATE graphloop::static)

add_executable(loop_cpp loop.cpp)
target_link_libraries(loop_cpp PRIVATE graphloop::graphloop)
