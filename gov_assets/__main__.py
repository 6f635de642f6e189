from gov_assets.cli.main import main

main()
