/* The OpenCL C source of all the kernels, as one string. */
#pragma once

extern const char kernel_source[];
