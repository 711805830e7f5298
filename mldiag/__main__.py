from mldiag.cli import main

main()
