# The checks that read the source without running it.

KERNEL_LINE_LIMIT := 6000
MECHANISM_LINE_LIMIT := 1200
MECHANISMS = kernel/entry $(wildcard $(addprefix kernel/mm/,pti*.[ch] tlb*.[ch] opt*out*.[ch]))

C_FILES = $(shell find boot kernel user tests -name '*.[ch]')

.PHONY: lint lint-format lint-tidy lint-python size

lint: ## check layout, C, Python and the kernel's size
	@$(NEED) run build test lint
	@$(LOCKED_MAKE) $(BUILD)/kernel.elf
	@$(MAKE) -s -k -j$(JOBS) lint-format lint-tidy lint-python size

lint-format:
	clang-format --dry-run --Werror $(C_FILES)

lint-tidy:
	clang-tidy --quiet $(KERNEL_C_SOURCES) -- $(KERNEL_CFLAGS) \
	    -Wno-unknown-warning-option -Wno-unused-command-line-argument -fno-caret-diagnostics

lint-python:
	$(PYTHON) -m flake8 airlock tools tests
	$(PYTHON) -m mypy

# $(call check-size,what,limit,paths)
check-size = lines=$$(cloc --quiet --csv --sum-one $(3) | awk -F, '$$2 == "SUM" { print $$5 }'); \
             echo "$(1): $$lines lines of code, of at most $(2)"; [ "$$lines" -le $(2) ]

size: ## count the kernel's lines of code against their limits
	@$(call check-size,boot and kernel,$(KERNEL_LINE_LIMIT),boot kernel)
	@$(call check-size,mechanisms,$(MECHANISM_LINE_LIMIT),$(MECHANISMS))
