include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gvi)
install(TARGETS gvi gvi_table EXPORT gviTargets)
install(DIRECTORY include/gvi TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(EXPORT gviTargets NAMESPACE gvi:: DESTINATION ${package_dir})

# Where LibTorch was, as a last resort for projects that do not look for it themselves.
get_filename_component(gvi_torch_hint "${Torch_DIR}" ABSOLUTE)
configure_package_config_file(cmake/gviConfig.cmake.in gviConfig.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(gviConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/gviConfig.cmake ${PROJECT_BINARY_DIR}/gviConfigVersion.cmake
              cmake/FindUtf8proc.cmake DESTINATION ${package_dir})

if(TARGET gvi_cli)
  install(TARGETS gvi_cli)
  if(TARGET gvi_mpi)
    install(TARGETS gvi_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  endif()
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  include(CPack)
endif()
