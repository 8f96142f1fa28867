"""From machine code, through P-code, to the operations of the kernel."""
