# memcpy, memmove, memset, memcmp and bcmp. The 405 loads and stores misaligned words, so these
# work by words at any alignment, and cover odd lengths with accesses that overlap.
# None uses the stack, which lets memset wipe it.

    .section .text.memory, "ax"

    .macro  copy_words offsets:vararg
    .irp    offset, \offsets
    lwz     %r0, \offset(%r4)
    stw     %r0, \offset(%r6)
    .endr
    .endm

    .globl  memcpy
memcpy:
    add     %r11, %r4, %r5              # end of the source
    add     %r12, %r3, %r5              # end of the destination
# Up to 16 bytes, every load comes before any store, as memmove needs.
    cmplwi  %r5, 8
    bgt     2f
    cmplwi  %r5, 4
    blt     1f
    lwz     %r6, 0(%r4)
    lwz     %r7, -4(%r11)
    stw     %r6, 0(%r3)
    stw     %r7, -4(%r12)
    blr
1:  cmplwi  %r5, 0
    beqlr
    srwi    %r5, %r5, 1
    lbz     %r6, 0(%r4)
    lbzx    %r7, %r4, %r5
    lbz     %r8, -1(%r11)
    stb     %r6, 0(%r3)
    stbx    %r7, %r3, %r5
    stb     %r8, -1(%r12)
    blr
2:  cmplwi  %r5, 16
    bgt     3f
    lwz     %r6, 0(%r4)
    lwz     %r7, 4(%r4)
    lwz     %r8, -8(%r11)
    lwz     %r9, -4(%r11)
    stw     %r6, 0(%r3)
    stw     %r7, 4(%r3)
    stw     %r8, -8(%r12)
    stw     %r9, -4(%r12)
    blr
# One word, then blocks from the first aligned destination, then the last 16 bytes.
3:  lwz     %r0, 0(%r4)
    stw     %r0, 0(%r3)
    neg     %r7, %r3
    clrlwi  %r7, %r7, 30
    add     %r6, %r3, %r7
    add     %r4, %r4, %r7
    sub     %r5, %r5, %r7
    srwi.   %r0, %r5, 5
    beq     5f
    mtctr   %r0
4:  copy_words 0, 4, 8, 12, 16, 20, 24, 28
    addi    %r4, %r4, 32
    addi    %r6, %r6, 32
    bdnz    4b
5:  andi.   %r0, %r5, 16
    beq     6f
    copy_words 0, 4, 8, 12
6:  .irp    offset, -16, -12, -8, -4
    lwz     %r0, \offset(%r11)
    stw     %r0, \offset(%r12)
    .endr
    blr

    .globl  memmove
memmove:
    cmplwi  %r5, 16
    ble     memcpy
    sub     %r0, %r3, %r4
    cmplw   %r0, %r5
    blt     2f                          # the destination starts inside the source
    neg     %r0, %r0
    cmplw   %r0, %r5
    bge     memcpy
# Forwards. The last word is read first and written last, to cover an odd length.
    addi    %r7, %r5, -4
    lwzx    %r8, %r4, %r7
    srwi    %r0, %r5, 2
    mtctr   %r0
    addi    %r4, %r4, -4
    addi    %r6, %r3, -4
1:  lwzu    %r0, 4(%r4)
    stwu    %r0, 4(%r6)
    bdnz    1b
    stwx    %r8, %r3, %r7
    blr
# Backwards, with the first word in that part.
2:  lwz     %r8, 0(%r4)
    srwi    %r0, %r5, 2
    mtctr   %r0
    add     %r4, %r4, %r5
    add     %r6, %r3, %r5
3:  lwzu    %r0, -4(%r4)
    stwu    %r0, -4(%r6)
    bdnz    3b
    stw     %r8, 0(%r3)
    blr

    .globl  memset
memset:
    add     %r12, %r3, %r5
    cmplwi  %r5, 4
    blt     5f
    rlwimi  %r4, %r4, 8, 16, 23
    rlwimi  %r4, %r4, 16, 0, 15
# The first and last words, then the aligned words between them.
    stw     %r4, 0(%r3)
    stw     %r4, -4(%r12)
    cmplwi  %r5, 8
    blelr
    clrrwi  %r6, %r3, 2
    sub     %r5, %r12, %r6
    addi    %r5, %r5, -4
    srwi.   %r0, %r5, 5
    beq     2f
    mtctr   %r0
1:  .irp    offset, 4, 8, 12, 16, 20, 24, 28
    stw     %r4, \offset(%r6)
    .endr
    stwu    %r4, 32(%r6)
    bdnz    1b
2:  rlwinm. %r0, %r5, 30, 29, 31
    beqlr
    mtctr   %r0
3:  stwu    %r4, 4(%r6)
    bdnz    3b
    blr
5:  cmplwi  %r5, 0
    beqlr
    srwi    %r5, %r5, 1
    stb     %r4, 0(%r3)
    stbx    %r4, %r3, %r5
    stb     %r4, -1(%r12)
    blr

# Big-endian words compare in the order of their bytes.
    .globl  memcmp
    .globl  bcmp
memcmp:
bcmp:
    srwi.   %r0, %r5, 2
    beq     3f
    mtctr   %r0
    addi    %r8, %r3, -4
    addi    %r9, %r4, -4
1:  lwzu    %r6, 4(%r8)
    lwzu    %r7, 4(%r9)
    cmplw   %r6, %r7
    bdnzt   2, 1b                       # while equal
    bne     2f
    addi    %r5, %r5, -4
    lwzx    %r6, %r3, %r5
    lwzx    %r7, %r4, %r5
    cmplw   %r6, %r7
    li      %r3, 0
    beqlr
2:  li      %r3, 1
    bgtlr
    li      %r3, -1
    blr
3:  cmplwi  %r5, 0
    beq     5f
    mtctr   %r5
    addi    %r3, %r3, -1
    addi    %r4, %r4, -1
4:  lbzu    %r6, 1(%r3)
    lbzu    %r7, 1(%r4)
    cmplw   %r6, %r7
    bdnzt   2, 4b
    sub     %r3, %r6, %r7
    blr
5:  li      %r3, 0
    blr
