"""What an ELF file holds: its processor, memory, symbols and source lines."""
