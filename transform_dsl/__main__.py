from transform_dsl.cli import main

main()
