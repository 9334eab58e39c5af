# Compiles the kernels once per instruction set. The library picks one at run time.
set(gvi_kernel_objects)

function(gvi_kernels isa)
  add_library(gvi_${isa} OBJECT src/cpu/loops/instruction_set.cpp)
  gvi_configure(gvi_${isa})
  set_target_properties(gvi_${isa} PROPERTIES UNITY_BUILD OFF)
  target_compile_definitions(gvi_${isa} PRIVATE GVI_ISA=${isa})
  target_compile_options(gvi_${isa} PRIVATE -O3 -fno-math-errno -fno-trapping-math
                         -ffp-contract=fast -fopenmp-simd ${ARGN})
  set(gvi_kernel_objects ${gvi_kernel_objects} $<TARGET_OBJECTS:gvi_${isa}> PARENT_SCOPE)
endfunction()

gvi_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  gvi_kernels(avx2 -mavx2 -mfma)
  gvi_kernels(avx512 -mavx512f -mavx512dq -mfma -mprefer-vector-width=512)
  set_source_files_properties(src/cpu/loops/dispatch.cpp PROPERTIES COMPILE_DEFINITIONS GVI_X86)
endif()
