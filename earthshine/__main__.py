from earthshine.cli import main

main()
