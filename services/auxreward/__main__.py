from auxreward.cli import main

main()
