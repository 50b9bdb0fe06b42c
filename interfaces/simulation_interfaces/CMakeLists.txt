cmake_minimum_required(VERSION 3.21)
project(simulation_interfaces)
set(dependencies geometry_msgs std_msgs)
include(../messages.cmake)
