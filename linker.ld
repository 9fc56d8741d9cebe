/* The kernel is loaded at 1 MiB and runs in the top 2 GiB. Each group of sections starts a page,
 * because each gets its own rights and only some may appear in the user page table. */
ENTRY(start)

KERNEL_BASE = 0xffffffff80000000;

PHDRS {
    text PT_LOAD FLAGS(5);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    . = KERNEL_BASE + 1M;
    kernel_start = .;

    .text : AT(ADDR(.text) - KERNEL_BASE) {
        KEEP(*(.multiboot))
        /* What reads, writes and task switches run, kept together. Without PCID each entry starts
         * with an empty TLB, and pays for every page of text that it touches. */
        *(.text.do_syscall_64 .text.exit_work .text.sys_read .text.sys_write .text.sys_lseek
          .text.transfer* .text.move_chunk* .text.file_put* .text.io_wake .text.pipe_read
          .text.pipe_write .text.blob_read .text.blob_write .text.blob_page* .text.vma_extent
          .text.copy_*user* .text.memcpy .text.memset .text.wake_up .text.sleep_*
          .text.schedule .text.signal_pending* .text.next_signal* .text.signal_deliver
          .text.*_switch_* .text.gdt_offer_user_cs64 .text.segments_save .text.segments_load
          .text.fpu_save .text.fpu_load .text.switch_stacks)
        *(.text .text.*)
    } :text

    /* The only code that runs under the user CR3. */
    .entry.text ALIGN(4K) : {
        entry_text_start = ABSOLUTE(.); /* so that gdb names no code after it */
        *(.entry.text)
        . = ALIGN(4K);
        entry_text_end = .;
    }

    .rodata : { *(.rodata .rodata.*) }

    .data ALIGN(4K) : {
        data_start = .;
        *(.data .data.*)
    } :data

    /* The CPU entry area: the only data that the CPU or the entry text reads under the user CR3. */
    .entry.area ALIGN(4K) (NOLOAD) : {
        entry_area_start = .;
        *(.bss.entry_tables)
        . = ALIGN(4K);
        entry_tables_end = .;
        *(.bss.entry_stacks)
        entry_area_end = .;
    }

    /* Sorted, so that the small variables share a page, and so a TLB entry. */
    .bss : { *(SORT_BY_ALIGNMENT(.bss.*)) *(.bss COMMON) }
    kernel_end = ALIGN(4K);

    /DISCARD/ : { *(.comment .note.* .eh_frame) }
}

ASSERT(entry_text_end - entry_text_start <= 4K, "the entry text must fit in one page")
