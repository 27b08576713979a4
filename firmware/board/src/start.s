# The vectors, at the 405's fixed offsets from the image's base. The 440 is pointed at the same.
# The section starts 0x100 in, behind the ELF header.

    .section .vectors, "ax"

    .macro at offset
    .fill (\offset - 0x100 - (. - .Lvectors)) / 4, 4, 0x7FE00008
    .endm

    .macro fatal offset
    at \offset
    li      %r3, \offset
    b       .Lfatal
    .endm

.Lvectors:
    fatal   0x100                       # critical input
    fatal   0x200                       # machine check
    fatal   0x300                       # forbidden data access
    fatal   0x400                       # forbidden instruction fetch

# A UART's interrupt. It is enabled only in `sleep`, and only ends the sleep.
    at      0x500
    mfsrr1  %r0
    rlwinm  %r0, %r0, 0, 14, 12         # not waiting
    rlwinm  %r0, %r0, 0, 17, 15         # interrupts off
    mtsrr1  %r0
    rfi

    fatal   0x600                       # alignment
    fatal   0x700                       # illegal instruction, or trap
    fatal   0x800                       # floating point
    fatal   0xC00                       # system call
    fatal   0xF20                       # auxiliary processor
    fatal   0x1000                      # interval timer
    fatal   0x1010                      # fixed timer
    fatal   0x1020                      # watchdog
    fatal   0x1100                      # unmapped data
    fatal   0x1200                      # unmapped instruction
    fatal   0x2000                      # debug

# The stack may be what failed, and nothing returns to it, so start it again.
.Lfatal:
    mfsrr0  %r4
    mr      %r5, %r1
    lis     %r1, (__stack_top - 16)@ha
    addi    %r1, %r1, (__stack_top - 16)@l
    b       {exception}

    .globl  _start
_start:
    li      %r3, {FLAT}
    mtmsr   %r3
    isync
    lis     %r1, (__stack_top - 16)@ha
    addi    %r1, %r1, (__stack_top - 16)@l
    lis     %r3, __bss@ha
    addi    %r3, %r3, __bss@l
    li      %r4, 0
    lis     %r5, __heap@ha
    addi    %r5, %r5, __heap@l
    sub     %r5, %r5, %r3
    bl      memset
    b       {start}

# wipe_and_jump(statics_end, stack_end, target): zeroes the statics, the stack and every register,
# and goes to `target` on an empty stack, with translation off.
    .globl  wipe_and_jump
wipe_and_jump:
    mr      %r30, %r4
    mr      %r31, %r5
    li      %r4, {FLAT}
    mtmsr   %r4
    isync
    mr      %r5, %r3
    lis     %r3, __statics@ha
    addi    %r3, %r3, __statics@l
    li      %r4, 0
    sub     %r5, %r5, %r3
    bl      memset
    lis     %r3, __stack_bottom@ha
    addi    %r3, %r3, __stack_bottom@l
    li      %r4, 0
    sub     %r5, %r30, %r3
    bl      memset
    mtctr   %r31
    .irp    n, 0,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    li      \n, 0
    .endr
    mtlr    %r0
    mtcr    %r0
    mtxer   %r0
    lis     %r1, (__stack_top - 16)@ha
    addi    %r1, %r1, (__stack_top - 16)@l
    bctr

# wipe_dead_stack(): zeroes the stack below the caller's frame, and the registers that calls clobber.
    .globl  wipe_dead_stack
wipe_dead_stack:
    .irp    n, 0,4,6,7,8,9,10,11,12
    li      \n, 0
    .endr
    lis     %r3, __stack_bottom@ha
    addi    %r3, %r3, __stack_bottom@l
    sub     %r5, %r1, %r3
    b       memset
