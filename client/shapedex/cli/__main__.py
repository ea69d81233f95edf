from shapedex.cli import main

main(prog_name="shapedex")
