from recpipe.cli.main import main

main()
