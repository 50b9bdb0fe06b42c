cmake_minimum_required(VERSION 3.21)
project(unitree_hg)
include(../messages.cmake)
