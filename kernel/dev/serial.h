// The four 16550 serial ports.
#pragma once

#include "lib/base.h"

enum { COM1 = 0x3f8, COM2 = 0x2f8, COM3 = 0x3e8, COM4 = 0x2e8 };

void serial_init(void);
void serial_put(u16 port, char c);
bool serial_has_input(u16 port);
char serial_get(u16 port);
void serial_drain(void);
