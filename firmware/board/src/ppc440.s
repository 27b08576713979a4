# Set-up that only the 440 runs. Every other instruction in an image is one that the 405 has.

    .section .ppc440, "ax"

# ppc440_set_vectors(base): IVPR, then IVOR0 to IVOR15 at the offsets that the 405 has fixed.
    .globl  ppc440_set_vectors
ppc440_set_vectors:
    mtspr   63, %r3
    .set    .Livor, 400
    .irp    offset, 0x100,0x200,0x300,0x400,0x500,0x600,0x700,0x800,0xC00,0xF20,0x1000,0x1010,0x1020,0x1100,0x1200,0x2000
    li      %r3, \offset
    mtspr   .Livor, %r3
    .set    .Livor, .Livor + 1
    .endr
    blr

# ppc440_write_tlb(index, word0, word1, word2). LLVM cannot spell the 440's `tlbwe`.
    .macro  tlbwe440 source, index, word
    .long   0x7C0007A4 | (\source << 21) | (\index << 16) | (\word << 11)
    .endm

    .globl  ppc440_write_tlb
ppc440_write_tlb:
    tlbwe440 6, 3, 2
    tlbwe440 5, 3, 1
    tlbwe440 4, 3, 0
    blr

# ppc440_set_process(id)
    .globl  ppc440_set_process
ppc440_set_process:
    mtspr   48, %r3
    isync
    blr
