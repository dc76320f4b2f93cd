from mousehive_pi.cli import main

main()
