# Most of the build time is spent parsing the same C++ headers for each message. This compiles each C++ type
# support library as one file. In the C sources static names collide, and the C++ introspection sources
# specialise templates that their siblings have already used, so those remain separate.
option(MERGE_TYPE_SUPPORT "Compile each C++ type support library as one file; tested with the ROS wheels" OFF)
function(merge_type_support)
  foreach(name cpp fastrtps_c fastrtps_cpp)
    set(target ${PROJECT_NAME}__rosidl_typesupport_${name})
    if(TARGET ${target})
      set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    endif()
  endforeach()
endfunction()
if(MERGE_TYPE_SUPPORT)
  cmake_language(DEFER CALL merge_type_support)
endif()
