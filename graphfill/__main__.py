from graphfill.launch.cli import main

main()
