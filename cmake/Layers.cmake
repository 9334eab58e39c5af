# The library's layers, lowest first. Each may include only its own headers and those of the layers
# that it uses. Any other header is shadowed by one that stops the compiler with the reason.
set(gvi_layers base table pieces layers cpu inference models)

# What each layer owns, as paths under include/gvi/. Its private headers are those in src/LAYER/.
set(gvi_base_headers cores.hpp message.hpp piece.hpp random.hpp symbol.hpp)
set(gvi_table_headers data/*)
set(gvi_pieces_headers latent.hpp family/* divergence/* likelihood/* loss/*)
set(gvi_layers_headers objective.hpp nn/* gp/*)
set(gvi_cpu_headers)
set(gvi_inference_headers train/* blackbox/* oracle/*)
set(gvi_models_headers models/*)

set(gvi_base_uses)
set(gvi_table_uses base)
set(gvi_pieces_uses base)
set(gvi_layers_uses base pieces)
set(gvi_cpu_uses base pieces layers)
set(gvi_inference_uses base table pieces layers cpu)
set(gvi_models_uses base table pieces layers inference)

function(gvi_write_fence layer)
  set(allowed)
  foreach(used ${layer} ${gvi_${layer}_uses})
    list(TRANSFORM gvi_${used}_headers PREPEND ${PROJECT_SOURCE_DIR}/include/gvi/ OUTPUT_VARIABLE public)
    file(GLOB own ${public} ${PROJECT_SOURCE_DIR}/src/${used}/*.hpp ${PROJECT_SOURCE_DIR}/src/${used}/*/*.hpp)
    list(APPEND allowed ${own})
  endforeach()
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.hpp ${PROJECT_SOURCE_DIR}/src/*.hpp)
  list(REMOVE_ITEM headers ${allowed})

  set(fence ${PROJECT_BINARY_DIR}/fences/${layer})
  file(REMOVE_RECURSE ${fence})
  foreach(header ${headers})
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${header})
    string(REGEX MATCH "/(.*)" name ${name})
    file(WRITE ${fence}/${CMAKE_MATCH_1}
         "#error \"gvi's layer '${layer}' may not include ${CMAKE_MATCH_1}; see cmake/Layers.cmake\"\n")
  endforeach()
endfunction()

foreach(layer ${gvi_layers})
  gvi_write_fence(${layer})
endforeach()

# gvi_layer(TARGET LAYER SOURCE...): objects of the library, behind that layer's fence.
function(gvi_layer target layer)
  add_library(${target} OBJECT ${ARGN})
  gvi_configure(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/fences/${layer}
                             ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
endfunction()

# gvi_loops(PREFIX OBJECTS FLAG...): compiles the vector loops once for each instruction set, and
# appends the objects to the list OBJECTS. The library picks a set at run time.
function(gvi_loops prefix result)
  set(sets baseline)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(APPEND sets avx2 avx512)
  endif()
  set(avx2_flags -mavx2 -mfma)
  set(avx512_flags -mavx512f -mavx512dq -mfma -mprefer-vector-width=512)
  foreach(layer base cpu)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${layer}/*.isa.cpp)
    foreach(set ${sets})
      set(target ${prefix}_${layer}_${set})
      gvi_layer(${target} ${layer} ${sources})
      set_target_properties(${target} PROPERTIES UNITY_BUILD OFF EXCLUDE_FROM_ALL ON)
      if(ARGN)  # a second copy, which clang-tidy need not see
        set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
      endif()
      target_compile_definitions(${target} PRIVATE GVI_ISA=${set})
      target_compile_options(${target} PRIVATE -O3 -fno-math-errno -fno-trapping-math -ffp-contract=fast
                             -fopenmp-simd ${${set}_flags} ${ARGN})
      list(APPEND made $<TARGET_OBJECTS:${target}>)
    endforeach()
  endforeach()
  set(${result} ${${result}} ${made} PARENT_SCOPE)
endfunction()
