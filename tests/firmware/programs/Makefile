# The firmware of the tests and of the tutorial. The built files are kept, so that neither needs a compiler.
# `make` needs Debian's gcc-arm-none-eabi and gcc-riscv64-unknown-elf, both 12.2. No library is linked in.

COMMON = -nostdlib -ffreestanding -fdebug-prefix-map=$$PWD=$(1) -Wall -Wextra -Wl,-e,0,-Ttext=0x08000000,-Tdata=0x20000000,-n,--no-warn-rwx-segments
m0 = arm-none-eabi-gcc -mcpu=cortex-m0 -mthumb -fno-jump-tables
m4 = arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb
rv32 = riscv64-unknown-elf-gcc -march=rv32imc -mabi=ilp32
EXAMPLE = ../../../src/evelab/firmware/example
COMPILED = $(foreach cpu,m0 m4 rv32,$(foreach level,O0 Os O2,built/c-$(cpu)-$(level).elf))

all: $(COMPILED) built/gadgets-m4.elf built/gadgets-rv32.elf built/at-zero.elf built/random-m4.elf built/random-rv32.elf $(EXAMPLE)/example.elf

built/c-%.elf: aes.c language.c masking.c
	$($(word 1,$(subst -, ,$*))) -$(word 2,$(subst -, ,$*)) -g -gz $(call COMMON,..) $^ -o $@

built/gadgets-%.elf: gadgets-%.S
	$($*) -g $(call COMMON,..) $^ -o $@

# The linker drops most of this, and its debugging information then lies over the code that is kept.
built/at-zero.elf: language.c at_zero.c
	$(rv32) -O2 -g -ffunction-sections $(call COMMON,..) -Wl,--gc-sections,-e,first,-Ttext=0 $^ -o $@

built/random-%.elf: random_code.py
	python3 $< $* | $($*) $(call COMMON,..) -x assembler - -o $@

$(EXAMPLE)/example.elf: $(addprefix $(EXAMPLE)/,first.c second.S third.S)
	cd $(EXAMPLE) && $(m4) -O2 -g $(call COMMON,.) $(notdir $^) -o example.elf
