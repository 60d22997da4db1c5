from shardsim.cli import main

main()
