from gdmkit.cli import main

main()
