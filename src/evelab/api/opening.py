"""`open_dataset`."""

from evelab.core.arguments import with_python_numbers
from evelab.traces import opening

open_dataset = with_python_numbers(opening.open_dataset)
