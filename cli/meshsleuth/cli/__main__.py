from meshsleuth.cli.main import main

main()
