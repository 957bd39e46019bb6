from headrace._cli.app import main

main()
