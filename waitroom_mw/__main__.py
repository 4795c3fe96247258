from waitroom_mw.cli import main

main()
