/* A microcontroller with FLASH_BYTES and RAM_BYTES. The link fails if the image, its stack included, does not fit. */
MEMORY {
    flash (rx) : ORIGIN = 0x00000000, LENGTH = FLASH_BYTES
    ram (rw) : ORIGIN = 0x20000000, LENGTH = RAM_BYTES
}
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > flash
    .ARM.exidx : { *(.ARM.exidx*) } > flash
    .stack (NOLOAD) : { stack_bottom = .; . += 2048; stack_top = .; } > ram
    .data : { data_start = .; *(.data*) data_end = .; } > ram AT > flash
    .bss (NOLOAD) : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > ram
    data_in_flash = LOADADDR(.data);
}
