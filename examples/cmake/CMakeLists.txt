# Exports a model as part of the build, and links it into a program.
#
#   cmake -S examples/cmake -B build -DMODEL="$PWD/model.onnx"
#   cmake --build build
#   build/predict input.raw
cmake_minimum_required(VERSION 3.20)
project(predict C)

set(MODEL resnet18 CACHE STRING "A name or an absolute path. The model maps float32 `input` to float32 `output`.")
set(MODEL_OPTIONS --no-winograd CACHE STRING "More options for tinsmith export, such as --target;aarch64")
find_program(TINSMITH tinsmith REQUIRED)

if(IS_ABSOLUTE "${MODEL}")
    set(model_file "${MODEL}") # It is exported again whenever it changes.
endif()

add_custom_command(
    OUTPUT net.c net.h
    COMMAND "${TINSMITH}" export "${MODEL}" -o net.c ${MODEL_OPTIONS}
    DEPENDS ${model_file}
    VERBATIM
)

find_package(Threads REQUIRED)
add_library(net STATIC net.c)
target_compile_options(net PRIVATE -O2) # In debug builds too: unoptimised kernels are many times slower.
target_include_directories(net PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(net PUBLIC m Threads::Threads)

add_executable(predict main.c)
target_link_libraries(predict PRIVATE net)
