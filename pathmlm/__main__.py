from pathmlm.cli import main

main()
