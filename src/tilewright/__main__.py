from tilewright.commands.app import main

main()
