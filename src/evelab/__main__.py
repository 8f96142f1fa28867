from evelab.cli import main

main()
