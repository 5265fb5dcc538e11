from sdrsic.cli import main

main()
