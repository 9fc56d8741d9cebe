// Saving and loading the x87 and SSE registers.
#include "cpu/fpu.h"

enum { FPE_FLTDIV = 3, FPE_FLTOVF, FPE_FLTUND, FPE_FLTRES, FPE_FLTINV };

const struct fpu fpu_initial = {.control = 0x37f, .mxcsr = 0x1f80}; // all exceptions masked
static u32 valid_mxcsr_bits;

void fpu_init(void) {
    struct fpu image = {0};
    fpu_save(&image);
    valid_mxcsr_bits = image.mxcsr_mask ? image.mxcsr_mask : 0xffbf;
}

void fpu_save(struct fpu *image) { asm volatile("fxsave64 %0" : "+m"(*image)); }

void fpu_load(const struct fpu *image) { asm volatile("fxrstor64 %0" : : "m"(*image)); }

// A reserved MXCSR bit would make fpu_load fault in the kernel.
bool fpu_is_valid(const struct fpu *image) { return !(image->mxcsr & ~valid_mxcsr_bits); }

// The si_code for the first exception that is both raised and unmasked.
int fpu_signal_code(bool is_sse) {
    static const int codes[] = {FPE_FLTINV, FPE_FLTUND, FPE_FLTDIV,
                                FPE_FLTOVF, FPE_FLTUND, FPE_FLTRES};
    struct fpu image = {0};
    fpu_save(&image);
    u32 raised = is_sse ? image.mxcsr & ~(image.mxcsr >> 7) : image.status & ~(u32)image.control;
    return raised & 0x3f ? codes[__builtin_ctz(raised)] : 0;
}
