// A small snprintf: %s, %c, %d, %u and %x, with an optional 0, width and l.
#include "lib/base.h"

struct output {
    char *buffer;
    size_t size, length;
};

static void put(struct output *out, char c) {
    if (out->length + 1 < out->size)
        out->buffer[out->length++] = c;
}

static void put_number(struct output *out, u64 value, unsigned base, int width, char padding) {
    if (value >= base)
        put_number(out, value / base, base, width - 1, padding);
    else
        while (--width > 0)
            put(out, padding);
    put(out, "0123456789abcdef"[value % base]);
}

// Cuts the text to fit, always ends it with a NUL, and returns its length.
size_t vformat(char *buffer, size_t size, const char *pattern, va_list arguments) {
    struct output out = {buffer, size, 0};
    for (const char *at = pattern; *at; at++) {
        if (*at != '%') {
            put(&out, *at);
            continue;
        }
        char padding = *++at == '0' ? '0' : ' ';
        int width = 0;
        while (*at >= '0' && *at <= '9')
            width = width * 10 + *at++ - '0';
        bool is_long = *at == 'l';
        at += is_long;

        if (*at == 's') {
            for (const char *text = va_arg(arguments, const char *); *text; text++)
                put(&out, *text);
        } else if (*at == 'c') {
            put(&out, (char)va_arg(arguments, int));
        } else if (*at == 'd') {
            long value = is_long ? va_arg(arguments, long) : va_arg(arguments, int);
            if (value < 0)
                put(&out, '-');
            put_number(&out, value < 0 ? -(u64)value : (u64)value, 10, width, padding);
        } else {
            u64 value = is_long ? va_arg(arguments, u64) : va_arg(arguments, unsigned);
            put_number(&out, value, *at == 'x' ? 16 : 10, width, padding);
        }
    }
    buffer[out.length] = '\0';
    return out.length;
}

size_t format(char *buffer, size_t size, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    size_t length = vformat(buffer, size, pattern, arguments);
    va_end(arguments);
    return length;
}
