from mousehive.cli import main

main()
