# The checks that read the source without running it.

KERNEL_LINE_LIMIT := 6000
MECHANISM_LINE_LIMIT := 1200
MECHANISMS = kernel/entry $(wildcard $(addprefix kernel/mm/,pti*.[ch] tlb*.[ch] opt*out*.[ch]))

C_FILES = $(shell find boot kernel user labs tests -name '*.[ch]')
TIDY_TARGETS := $(KERNEL_C_SOURCES:%=tidy/%)

.PHONY: lint lint-format lint-tidy $(TIDY_TARGETS) lint-python size

lint: ## check layout, C, Python and the kernel's size
	@$(NEED) run build test lint
	@$(MAKE) -s -k -O -j$(JOBS) lint-format lint-tidy lint-python size

lint-format:
	clang-format --dry-run --Werror $(C_FILES)

lint-tidy: $(TIDY_TARGETS)

$(TIDY_TARGETS):
	clang-tidy --quiet $(@:tidy/%=%) -- $(KERNEL_CFLAGS) -fno-caret-diagnostics

lint-python:
	$(PYTHON) -m flake8 airlock tools tests
	$(PYTHON) -m mypy

# $(call check-size,what,limit,paths)
check-size = lines=$$(cloc --quiet --force-lang=Assembly,inc --exclude-lang=make --csv --sum-one $(3) | awk -F, '$$2 == "SUM" { print $$5 }'); \
             echo "$(1): $$lines lines of code, of at most $(2)"; [ "$$lines" -le $(2) ]

size: ## count the kernel's lines of code against their limits
	@$(NEED) lint
	@$(call check-size,boot and kernel,$(KERNEL_LINE_LIMIT),boot kernel)
	@$(call check-size,mechanisms,$(MECHANISM_LINE_LIMIT),$(MECHANISMS))
