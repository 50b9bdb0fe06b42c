cmake_minimum_required(VERSION 3.21)
project(unitree_api)
include(../messages.cmake)
