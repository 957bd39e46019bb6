from headrace._cli import main

main()
