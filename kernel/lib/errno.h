// Linux's error numbers. A function that can fail returns one of them, negated.
#pragma once

enum { EPERM = 1, ENOENT, ESRCH, EINTR };
enum { E2BIG = 7, ENOEXEC, EBADF, ECHILD, EAGAIN, ENOMEM, EACCES, EFAULT };
enum { EBUSY = 16, EEXIST, EXDEV, ENODEV, ENOTDIR, EISDIR, EINVAL, ENFILE, EMFILE, ENOTTY };
enum { EFBIG = 27, ENOSPC, ESPIPE, EPIPE = 32, ERANGE = 34, ENAMETOOLONG = 36 };
enum { ENOSYS = 38, ENOTEMPTY, ELOOP, ELIBACC = 79, ETIMEDOUT = 110 };

// A signal interrupted a sleep. Programs never see these: signal delivery either repeats the call
// or turns them into EINTR. ERESTARTNOHAND is not repeated after a handler, even with SA_RESTART.
enum { ERESTARTSYS = 512, ERESTARTNOHAND = 514 };
