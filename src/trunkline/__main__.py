from trunkline.cli.main import main

main(prog_name="trunkline")
