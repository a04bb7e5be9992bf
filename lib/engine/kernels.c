#include "engine/kernels.h"

#define EMBED(name, files)                                                                         \
    __asm__(".pushsection .rodata\n.global " #name "\n.hidden " #name "\n" #name ":\n"             \
            ".incbin \"kernels/common.cl\"\n" files ".byte 0\n.popsection\n")

EMBED(general_source, ".incbin \"kernels/multiply.cl\"\n.incbin \"kernels/checksum.cl\"\n");
EMBED(special_source, ".incbin \"kernels/special.cl\"\n");
