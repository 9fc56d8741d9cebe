// The x87 and SSE registers. The kernel never uses them, so they hold the current task's values.
#pragma once

#include "lib/base.h"

// The FXSAVE image.
struct __attribute__((aligned(16))) fpu {
    u16 control, status, tag, opcode;
    u64 instruction, operand;
    u32 mxcsr, mxcsr_mask;
    u8 registers[480];
};
_Static_assert(sizeof(struct fpu) == 512, "FXSAVE writes 512 bytes");

extern const struct fpu fpu_initial;

void fpu_init(void);
void fpu_save(struct fpu *image);
void fpu_load(const struct fpu *image);
bool fpu_is_valid(const struct fpu *image);
int fpu_signal_code(bool is_sse);
