#include "engine/kernels.h"

__asm__(".pushsection .rodata\n"
        ".global kernel_source\n"
        ".hidden kernel_source\n"
        "kernel_source:\n"
        ".incbin \"kernels/multiply.cl\"\n"
        ".incbin \"kernels/checksum.cl\"\n"
        ".byte 0\n"
        ".popsection\n");
