cmake_minimum_required(VERSION 3.21)
project(composition_interfaces)
set(dependencies rcl_interfaces)
include(../messages.cmake)
