cmake_minimum_required(VERSION 3.21)
project(sonic_ros)
option(BUNDLE_INTERFACES "Build interfaces/ even where packages of those names are installed" OFF)
option(RECORD_INTERPRETER "Install the path of the Python interpreter that runs this build" ON)

include(cmake/wheel_compat.cmake)
include(cmake/unity_build.cmake)
foreach(package ament_cmake ament_cmake_python rosidl_default_generators std_msgs geometry_msgs action_msgs)
  find_package(${package} REQUIRED)
endforeach()

file(GLOB interfaces RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS msg/*.msg srv/*.srv action/*.action)
rosidl_generate_interfaces(sonic_ros ${interfaces} DEPENDENCIES std_msgs geometry_msgs action_msgs)

install(PROGRAMS scripts/sonic DESTINATION lib/sonic_ros)
foreach(name controller host monitor sensors simulator viewer watchdog)
  install(PROGRAMS scripts/run_node DESTINATION lib/sonic_ros RENAME ${name})
endforeach()
install(DIRECTORY launch config resource DESTINATION share/sonic_ros PATTERN __pycache__ EXCLUDE)

# DDS matches types by package name, so Unitree's messages cannot be ours.
include(ExternalProject)
foreach(package unitree_hg unitree_api tf2_msgs composition_interfaces simulation_interfaces)
  ament_index_has_resource(prefix packages ${package})
  if(BUNDLE_INTERFACES OR NOT prefix OR prefix STREQUAL CMAKE_INSTALL_PREFIX)
    set(stage ${CMAKE_BINARY_DIR}/stage/${package})
    ExternalProject_Add(${package}_bundled SOURCE_DIR ${PROJECT_SOURCE_DIR}/interfaces/${package}
      CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=${stage} -DBUILD_TESTING=OFF -DPython3_EXECUTABLE=${Python3_EXECUTABLE}
        -DMERGE_TYPE_SUPPORT=${MERGE_TYPE_SUPPORT})
    install(DIRECTORY ${stage}/ DESTINATION . USE_SOURCE_PERMISSIONS)
  endif()
endforeach()

ament_export_dependencies(rosidl_default_runtime)
ament_package()

# ament_python_install_package would clash with the generated package of the same name. That package has an
# empty __init__.py, which Lyrical installs in ament_package(); ours replaces it only by coming later.
install(DIRECTORY sonic_ros/ DESTINATION ${PYTHON_INSTALL_DIR}/sonic_ros PATTERN __pycache__ EXCLUDE)

# apt's ros2 runs under /usr/bin/python3; launching/interpreter.py reads which interpreter has our dependencies.
if(RECORD_INTERPRETER)
  file(WRITE ${CMAKE_BINARY_DIR}/build_interpreter.txt "${Python3_EXECUTABLE}\n")
  install(FILES ${CMAKE_BINARY_DIR}/build_interpreter.txt DESTINATION ${PYTHON_INSTALL_DIR}/sonic_ros/launching)
endif()
