# The body of each package here: generate every file in its msg/ and srv/.
include(${CMAKE_CURRENT_LIST_DIR}/../cmake/wheel_compat.cmake)
foreach(package ament_cmake rosidl_default_generators ${dependencies})
  find_package(${package} REQUIRED)
endforeach()
file(GLOB messages RELATIVE ${PROJECT_SOURCE_DIR} msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${messages} DEPENDENCIES ${dependencies})
ament_export_dependencies(rosidl_default_runtime)
ament_package()
