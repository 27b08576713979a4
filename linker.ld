/* The card's 64 MB, for boot, the firmware and test images alike.
 *
 *   0x0000_0000  unmapped: catches null pointers, and the stack when it overflows
 *   0x0004_0000  stack, growing down
 *   0x000B_F000  handoff from boot to the firmware
 *   0x000C_0000  the firmware: vectors, code and constants (read-only), then statics
 *           ...  heap, to the end of memory; boot runs from the middle of it, and finds the
 *                flash above itself
 *
 * An image is one segment that starts with its own ELF header, so the file runs as it is from
 * wherever it was linked for, and the bytes that boot measures are the bytes of the file. */

ENTRY(_start)

__image_base = DEFINED(__boot_base) ? __boot_base : 0x000C0000;

__halt_record  = 0x00001000;
__stack_bottom = 0x00040000;
__stack_top    = 0x000BF000;
__handoff      = __stack_top;
__handoff_end  = 0x000C0000;
__ram_end      = 0x04000000;

PHDRS { image PT_LOAD FILEHDR PHDRS; }

SECTIONS
{
    . = __image_base + SIZEOF_HEADERS;

    /* Gaps in code hold `trap`. */
    .vectors __image_base + 0x100 : { KEEP(*(.vectors)) } :image
    /* The cipher's two loops share a page, so they never evict each other from the cache, and QEMU
     * never has to look up a jump in them. */
    .text : {
        . = ALIGN(4K);
        *(.text.*WordwiseChaCha20*apply_keystream_inout* .text.*Poly1305*UniversalHash*update*)
        *(.text .text.*)
    } =0x7FE00008
    /* The only code that a 405 never runs. */
    .ppc440 : { *(.ppc440) }
    .rodata : { *(.rodata .rodata.* .sdata2 .sdata2.* .data.rel.ro .data.rel.ro.* .got .got2) }

    .data ALIGN(16K) : { __statics = .; *(.data .data.* .sdata .sdata.*) }
    .bss (NOLOAD) : ALIGN(16) {
        __bss = .;
        *(.sbss .sbss.* .bss .bss.* COMMON)
        . = ALIGN(64);
        __heap = .;
    }

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table .gcc_except_table.* .note.* .comment) }
}
